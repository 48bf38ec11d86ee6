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

/// How often `run` looks at the processes that it is stopping.
inline constexpr Duration kStopLookInterval{0.25};

/// How long the processes that workers leave behind get to exit by themselves. Many helpers do so once a pipe
/// closes.
inline constexpr Duration kTimeForHelpersToExit{0.2};

/// A SIGINT from another process counts as a second Ctrl-C only this long after the first. A wrapper such as
/// `timeout` passes one signal on twice.
inline constexpr Duration kShortestGapBetweenInterrupts{1};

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

/// The pause before an elastic worker's second restart. The first has none, since most failures are
/// accidents. It then doubles, up to a limit that is well within the default rejoin_timeout.
inline constexpr Duration kFirstRestartPause{0.1};
inline constexpr Duration kLongestRestartPause{10};

/// A worker that has run this long is not failing in a loop, so its next restart has no pause again.
inline constexpr Duration kRunThatResetsPause{30};

/// The shortest pause between two looks of an elastic node that waits for the others, for each node of the
/// job.
inline constexpr Duration kShortestNodePause{0.001};

/// An elastic node reads about this many nodes' records for each heartbeat of its own.
inline constexpr int kNodesReadPerHeartbeat = 32;

/// A node is lost only after this many looks, however far apart they were. The store may have been stopped
/// in between, and then no node could send a heartbeat.
inline constexpr int kLooksThatLoseNode = 4;

/// How long a job must be seen without workers before its latecomers are stopped.
inline constexpr Duration kConfirmationTime{0.5};

/// How long a worker's port gets to accept or refuse a connection. The node's heartbeats wait meanwhile.
inline constexpr Duration kMemberProbeTimeout{0.25};

/// How long a look at the head of the job's log waits, in case it was deleted just after it had been found.
inline constexpr Duration kLogPeekTimeout{0.25};

/// How long --join looks for a job, unless a join timeout is given. It covers a job that is just starting.
inline constexpr Duration kFindJobTimeout{5};

/// How long a prompt or a progress line is held back in the hope that its end follows. A person does not
/// notice this delay.
inline constexpr std::chrono::milliseconds kUnfinishedLineDelay{100};

/// How long the remaining output gets to be written after a signal. Its reader may never read again, but
/// on a busy machine a healthy one can be late by a second.
inline constexpr Duration kLastOutputTimeout{2};

/// Workers of a healthy job wait for each other all the time, so `status` reports a circle only of waits this
/// old.
inline constexpr Duration kShortestWaitInDeadlock{1};

/// How long a token server gets to answer while this host's jobs are listed. A stopped job never does.
inline constexpr Duration kTokenServerTimeout{1};

/// The pause after a token server has failed to accept. Without descriptors, it would otherwise spin.
inline constexpr std::chrono::milliseconds kTokenServerRetryDelay{100};

/// How long `status --listen` answers from its last look at the job.
inline constexpr Duration kTimeToShareAScrape{0.25};

}  // namespace rollcall::detail
