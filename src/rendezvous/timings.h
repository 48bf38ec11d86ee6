#pragma once

#include <rollcall/duration.h>

// The tuned durations of rendezvous.
namespace rollcall::detail {

/// The default of `join_timeout`. A scheduler may start the hosts of a job minutes apart.
inline constexpr Duration kDefaultJoinTimeout{900};

/// How long a store at a guessed or remembered address gets to answer. It allows for one lost SYN, which TCP
/// repeats after a second, and it bounds the time that a wrong guess wastes.
inline constexpr Duration kStoreProbeTimeout{2};

/// How long a worker dials its host's proxy before it tries to become the proxy. It is short, because the
/// worker that ran the proxy may have just exited.
inline constexpr Duration kProxyElectionInterval{0.1};

/// How long a worker of an elastic job gives its host's proxy to answer before it tries the master, and again
/// once the master has answered. It is longer than the proxy's pauses between its own tries.
inline constexpr Duration kProxyPatience{1.5};

/// How long a worker that is leaving keeps its proxy open, so that the host's other workers can finish their
/// last requests. It is bounded, because one of them may be frozen.
inline constexpr Duration kProxyLingerTime{5};

/// The same in an elastic job. There the others may stay for days, and can dial the master instead.
inline constexpr Duration kElasticProxyLingerTime{0.25};

/// How long an exiting process waits for MPICH's launcher to acknowledge `finalize`. A launcher that hangs
/// must not keep the process from exiting.
inline constexpr Duration kPmiFinalizeTimeout{5};

}  // namespace rollcall::detail
