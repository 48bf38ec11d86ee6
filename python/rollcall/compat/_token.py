"""The secret that guards a job which has no ROLLCALL_TOKEN."""

import os
import secrets
import tempfile
from pathlib import Path

from .._errors import InvalidArgument


def token_file() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "rollcall" / "token"


def _create(path: Path) -> None:
    # Many workers start at once. A link appears whole, and only the first one is made.
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:
        draft.write(secrets.token_hex(32) + "\n")
        draft.flush()
        try:
            os.link(draft.name, path)
        except FileExistsError:
            pass


def read_token() -> str:
    """Makes the file if there is none. Raises InvalidArgument if it cannot be used, or others could read it."""
    path = token_file()
    try:
        if not path.exists():
            _create(path)
        with path.open(encoding="utf-8-sig") as file:
            status, token = os.fstat(file.fileno()), file.read().strip()
    except (OSError, UnicodeError) as error:
        raise InvalidArgument(
            f"cannot keep the job's secret in {path}: {error}; set ROLLCALL_TOKEN instead"
        ) from None
    if status.st_uid != os.geteuid() or status.st_mode & 0o077 or not token:
        raise InvalidArgument(
            f"{path} must hold a secret that only you can read; delete it, and a new one will be made"
        )
    return token
