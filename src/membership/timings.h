#pragma once

#include <rollcall/duration.h>

#include <algorithm>
#include <chrono>

// The tuned durations of membership. Users set peer_timeout, join_timeout and rejoin_timeout.
namespace rollcall::detail::membership {

using std::chrono::milliseconds;
using std::chrono::seconds;

// Failure detection.

inline constexpr seconds kLongestPingInterval{1};

/// Between two pings to a peer that answers. An idle worker then uses next to no CPU.
inline Duration ping_interval(Duration peer_timeout) {
  return peer_timeout > forever ? std::min<Duration>(peer_timeout / 4, kLongestPingInterval)
                                : kLongestPingInterval;
}

/// Stands in for a share of peer_timeout when there is none: before an unanswered ping is repeated on a new
/// connection, and before a refusing peer that others have vouched for counts as dead.
inline constexpr seconds kPatienceWithoutTimeout{10};

/// A few pings' time, for a second sign of life to follow a doubtful one.
inline constexpr seconds kTimeToConfirmSignOfLife{3};

/// How often silence is counted while a ping is unanswered. A much longer gap shows that this process was not
/// running, and so could not have heard an answer.
inline constexpr milliseconds kSilenceStep{100};

/// Between tries while a port refuses connections, and between pings that ask a third worker for news.
inline constexpr milliseconds kRetryPause{50};

/// Firewalls send resets and refusals too, so those alone prove a death only once they have lasted this long.
inline constexpr milliseconds kRefusalsThatProveDeath{500};

/// Refusals that are further apart than this do not add up, since the port may have been open in between.
inline constexpr milliseconds kLongestGapInRefusals{300};

/// An orderly close and a refusal prove a death only if the second follows the first this closely.
inline constexpr milliseconds kCloseToRefusal{250};

/// How long a worker that is no neighbour in the watch tree stays watched after the last reason to. It spans
/// a few of the once-a-second reports that renew it.
inline constexpr seconds kWatchLease{3};

/// A worker that may exit over a loss first gives its children this long to hear of that loss.
inline constexpr milliseconds kTimeToSpreadLosses{250};

// Elections.

/// How long a leader that runs may take to answer a challenge. It looks for one once a ping interval.
inline Duration time_to_answer_challenge(Duration peer_timeout) {
  return 2 * ping_interval(peer_timeout) + milliseconds(250);
}

/// How much earlier a candidate tries to take the lead than one twice as far down the line.
inline constexpr milliseconds kHeadStart{50};

// The store.

/// Between tries to reach a store that an elastic job has lost.
inline constexpr milliseconds kLostStorePause{250};

/// How long the leader waits for the store to take a loss, before it spreads that loss anyway.
inline constexpr milliseconds kTimeToRecordLoss{200};

/// One try to reconnect. TCP would resend a lost SYN after this long, and then ever more rarely.
inline constexpr seconds kStoreDialTime{1};

/// How long the store gets to hand over a key that is known to be there.
inline constexpr seconds kFetchTimeout{10};

/// How long a look at a key waits, in case the key was deleted just after it had been found.
inline constexpr seconds kPeekTimeout{1};

/// Between two sleeps on the store, a worker makes sure that its job's keys have not been taken over.
inline constexpr seconds kLongestStoreSleep{10};

// Joining.

/// How long a rank 0 gets to answer a worker that will otherwise only try again.
inline constexpr seconds kTimeToAnswer{2};

/// The same once its store has failed, perhaps after a whole peer_timeout of silence.
inline constexpr milliseconds kTimeToAnswerWithoutStore{500};

/// Nothing says when a stale announcement is replaced, so workers look again, at first soon and then calmly.
inline constexpr milliseconds kFirstStalePause{5};
inline constexpr milliseconds kLongestStalePause{250};

/// A store cannot wait for any one of several keys, so rank 0 looks at intervals for the workers that have
/// come. The interval grows with the job, because each look names every missing rank.
inline constexpr milliseconds kShortestArrivalInterval{100};
inline constexpr std::chrono::microseconds kArrivalIntervalPerWorker{50};

/// A worker whose time to join is up waits this much longer if all have come, as the table is then on its
/// way.
inline constexpr seconds kTimeForTable{1};

/// How long rank 0 waits for the others before it says what may keep them out. Workers that one script starts
/// on one host have come by then.
inline constexpr seconds kTimeBeforeAdvice{2};

/// Before a worker whose store has failed starts to join again.
inline constexpr milliseconds kPauseBeforeJoiningAgain{5};

/// How long rank 0 stays so that the others can read why joining failed: after a conflict, and otherwise.
inline constexpr seconds kTimeToServeConflict{5};
inline constexpr milliseconds kTimeToServeFailure{500};

/// After a conflict, the world size does not tell how many processes are about to arrive.
inline constexpr seconds kTimeForUncountedArrivals{1};

/// How long to pause before asking the leader again, after having asked for that long. The answer is then
/// noticed only an eighth later than it was ready.
inline Duration pause_after(Duration waited) {
  return std::clamp<Duration>(waited / 8, std::chrono::microseconds(500), kLongestStalePause);
}

// Leaving.

/// Paces the rounds of draining while only abandoned calls are left.
inline constexpr milliseconds kDrainPause{50};

/// The leader starts to watch the workers that have not left by then. Most have, which saves the connections.
inline constexpr milliseconds kTimeToLeave{200};
inline constexpr std::chrono::microseconds kTimeToLeavePerWorker{100};

}  // namespace rollcall::detail::membership
