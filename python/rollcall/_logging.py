"""Sends the library's log lines to the logger named "rollcall"."""

import logging
import os

from . import _core

logger = logging.getLogger("rollcall")

_LEVELS = (logging.DEBUG, logging.INFO, logging.WARNING, logging.ERROR)  # In the library's order.
_OTHER_NAMES = {"TRACE": logging.DEBUG, "OFF": logging.CRITICAL + 1}


def log(level: int, line: str) -> None:
    logger.log(_LEVELS[level], "%s", line)


def update_log_level() -> None:
    """Tells the library which lines are wanted. Warnings always are, since the logger may change later."""
    name = os.environ.get("ROLLCALL_LOG", "").strip().upper()
    level = _OTHER_NAMES.get(name, logging.getLevelName(name))
    if name and not isinstance(level, int):
        logger.warning("ROLLCALL_LOG=%s is not one of debug, info, warn, error and off", name.lower())
    elif name and logger.level == logging.NOTSET:
        logger.setLevel(level)
    # Without a handler, logging shows only warnings.
    if logger.isEnabledFor(logging.INFO) and not logger.hasHandlers():
        logger.addHandler(logging.StreamHandler())
    _core.set_log_level(
        0 if logger.isEnabledFor(logging.DEBUG) else 1 if logger.isEnabledFor(logging.INFO) else 2
    )
