"""The key-value stores in which workers meet. docs/stores.md has their rules."""

from collections.abc import Sequence
from typing import NamedTuple

from . import _core
from ._calls import Seconds

Text = str | bytes


class CompareSetResult(NamedTuple):
    swapped: bool
    value: bytes


class Store:
    """Keys and values go in as str or bytes. Values come out as bytes.

    get(), multi_get() and wait() block until the keys exist. Without a timeout they use the store's own.
    """

    def __init__(self, store: _core.Store) -> None:
        self._store = store

    def set(self, key: Text, value: Text) -> None:
        self._store.multi_set([key], [value])

    def multi_set(self, keys: Sequence[Text], values: Sequence[Text]) -> None:
        self._store.multi_set(keys, values)

    def get(self, key: Text, timeout: Seconds = None) -> bytes:
        return self._store.multi_get([key], timeout)[0]

    def multi_get(self, keys: Sequence[Text], timeout: Seconds = None) -> list[bytes]:
        return self._store.multi_get(keys, timeout)

    def wait(self, keys: Sequence[Text], timeout: Seconds = None) -> None:
        self._store.wait(keys, timeout)

    def check(self, keys: Sequence[Text]) -> bool:
        """Whether all the keys exist now."""
        return self._store.check(keys)

    def add(self, key: Text, delta: int) -> int:
        """Adds atomically to a number that is kept as text, and returns the sum. A missing key counts as 0."""
        return self._store.add(key, delta)

    def compare_set(self, key: Text, expected: Text, desired: Text) -> CompareSetResult:
        """Stores `desired` if the value is `expected`. An empty `expected` also matches an absent key."""
        return CompareSetResult(*self._store.compare_set([key, expected, desired]))

    def append(self, key: Text, value: Text) -> None:
        self._store.append(key, value)

    def delete_key(self, key: Text) -> bool:
        """Whether the key existed."""
        return self._store.delete_keys([key]) == 1

    def delete_keys(self, keys: Sequence[Text]) -> int:
        """How many of the keys existed."""
        return self._store.delete_keys(keys)

    def list_keys(self, prefix: Text = "") -> list[str]:
        return self._store.list_keys(prefix)

    def num_keys(self, prefix: Text = "") -> int:
        return self._store.num_keys(prefix)

    def set_timeout(self, seconds: float) -> None:
        self._store.set_timeout(seconds)

    def timeout(self) -> float:
        return self._store.timeout()


class MemoryStore(Store):
    """A store for the threads of one process."""

    def __init__(self) -> None:
        super().__init__(_core.memory_store())


class PrefixStore(Store):
    """The part of another store whose keys start with the prefix and a slash."""

    def __init__(self, prefix: str, store: Store) -> None:
        super().__init__(_core.prefix_store(prefix, store._store))


class TcpStore(Store):
    """A client of rollcall's own store server at "host:port". The master also hosts it, and may give port 0."""

    def __init__(
        self,
        endpoint: str,
        is_master: bool = False,
        token: str = "",
        run_id: str | None = None,
        connect_timeout: float = 300,
        silence_timeout: float = 30,
        tls: bool = False,
    ) -> None:
        super().__init__(
            _core.tcp_store(endpoint, is_master, token, run_id, connect_timeout, silence_timeout, tls)
        )

    def endpoint(self) -> str:
        """The endpoint as given, with the port that a master got."""
        return self._store.endpoint()


class C10dStore(Store):
    """A client of PyTorch's TCPStore server."""

    def __init__(self, endpoint: str, connect_timeout: float = 300, silence_timeout: float = 30) -> None:
        super().__init__(_core.c10d_store(endpoint, connect_timeout, silence_timeout))


class EtcdStore(Store):
    """A store in an etcd cluster."""

    def __init__(
        self,
        endpoints: Sequence[str],
        prefix: str = "",
        ca_file: str = "",
        cert_file: str = "",
        key_file: str = "",
        lease_ttl: float = 60,
        connect_timeout: float = 300,
        silence_timeout: float = 30,
        user: str = "",
        password: str = "",
    ) -> None:
        texts = [prefix, ca_file, cert_file, key_file, user, password]
        times = [lease_ttl, connect_timeout, silence_timeout]
        super().__init__(_core.etcd_store(endpoints, texts, times))


def store_barrier(store: Store, name: str, rank: int, world_size: int, timeout: float) -> None:
    """Blocks until all of `world_size` ranks have called it with this name. Rank 0 returns last."""
    store._store.barrier(name, rank, world_size, timeout)
