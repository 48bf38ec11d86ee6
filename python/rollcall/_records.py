"""Plain records that the library gives out. Times are in seconds; docs/status.md explains the figures."""

import enum
from dataclasses import dataclass


@dataclass(frozen=True, order=True)
class WorkerInfo:
    """Who a worker is and where the others reach it."""

    name: str
    rank: int
    ip: str
    port: int


@dataclass(frozen=True)
class LaunchInfo:
    """What the environment says about this process. The rank is -1 if a running job is to choose it."""

    rank: int
    world_size: int
    launcher: str
    attempt: int


class WorkerState(enum.IntEnum):
    outside = 0
    joining = 1
    running = 2
    in_barrier = 3
    shutting_down = 4


class Stage(enum.IntEnum):
    connecting = 0
    sent = 1
    queued = 2
    running = 3
    held = 4


@dataclass(frozen=True)
class Times:
    count: int
    sum: float
    p50: float
    p99: float
    buckets: list[int]


@dataclass(frozen=True)
class CalledFunction:
    name: str
    latency: Times
    credit_wait: Times


@dataclass(frozen=True)
class FunctionStats:
    name: str
    calls: int
    running: int
    errors: int
    argument_bytes: int
    result_bytes: int
    p50: float
    p99: float
    queued: int
    queue_time: Times
    handler_time: Times


@dataclass(frozen=True)
class PeerStats:
    rank: int
    transport: str
    calls: int
    errors: int
    in_flight: int
    oldest_function: str
    oldest_age: float


@dataclass(frozen=True)
class CallInFlight:
    function: str
    peer: int
    stage: Stage
    age: float
    time_running: float


@dataclass(frozen=True)
class LostWorker:
    rank: int
    reason: str
    incarnation: int
    has_left: bool


@dataclass(frozen=True)
class Wait:
    kind: str
    text: str
    peer: int
    threads: int
    age: float


@dataclass(frozen=True)
class OpenStream:
    function: str
    peer: int
    is_producer: bool
    awaits_producer: bool
    items: int
    age: float


@dataclass(frozen=True)
class Stats:
    """One worker at about one moment."""

    worker: WorkerInfo
    pid: int
    state: WorkerState
    time_in_state: float
    functions: list[FunctionStats]
    peers: list[PeerStats]
    oldest_calls: list[CallInFlight]
    lost: list[LostWorker]
    waits: list[Wait]
    unobserved_failures: int
    incarnation: int
    leader: int
    is_elastic: bool
    open_streams: int
    oldest_streams: list[OpenStream]
    called: list[CalledFunction]
