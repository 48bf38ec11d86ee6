#pragma once

#include <rollcall/duration.h>

#include <chrono>

// The tuned durations of the rollcall command. The defaults of its options are in each command.h.
namespace rollcall::detail {

/// How long `run` waits to see how a worker ends that the others have reported lost. A worker's connections
/// close before it has exited, so the workers that fail because of it can exit sooner than it does.
inline constexpr Duration kLostWorkerExitTimeout{2};

/// How often a process that has survived SIGKILL is named. Freeing much memory can take a few seconds, which
/// is not worth a line.
inline constexpr Duration kUnkillableReportInterval{10};

/// How often a killed process is looked for, since waitpid() has no timeout. Most have gone by the first
/// look.
inline constexpr std::chrono::milliseconds kReapPollInterval{1};

/// The longest time between two heartbeats of a node. Node 0 reads those of all nodes this often.
inline constexpr Duration kNodeHeartbeatInterval{1};

/// A short peer timeout shortens that interval, so that a few late heartbeats never lose a node.
inline constexpr int kNodeHeartbeatsPerTimeout = 5;

/// How long one attempt to reconnect to the store may take. A new attempt sends a new SYN at once, whereas
/// TCP would wait longer and longer.
inline constexpr Duration kNodeRedialTimeout{2};

/// How long the store's port must refuse connections before node 0 counts as dead. A firewall that is being
/// reloaded refuses them too, for a moment.
inline constexpr Duration kNodeRefusalTime{0.5};

/// How long a node that is exiting gets to say so in the store, and node 0 keeps the store open for the
/// others to read the last event. It is bounded, because one of them may be frozen.
inline constexpr Duration kNodeLeaveTimeout{5};

/// How long a prompt or a progress line is held back in the hope that its end follows. A person does not
/// notice this delay.
inline constexpr std::chrono::milliseconds kUnfinishedLineDelay{100};

/// How long the remaining output gets to be written after a signal. Its reader may never read again.
inline constexpr Duration kLastOutputTimeout{0.2};

/// How long a token server gets to answer while this host's jobs are listed. A stopped job never does.
inline constexpr Duration kTokenServerTimeout{1};

/// The pause after a token server has failed to accept. Without descriptors, it would otherwise spin.
inline constexpr std::chrono::milliseconds kTokenServerRetryDelay{100};

}  // namespace rollcall::detail
