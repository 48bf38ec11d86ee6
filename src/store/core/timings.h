#pragma once

#include <algorithm>
#include <chrono>

#include "base/clock.h"

namespace rollcall::detail {

// The tuned durations of the stores. What a user can set is in the options of rollcall/store.h.

/// How long a server gets, once a wait's time is up, to say which keys are missing or to deliver after all.
inline constexpr std::chrono::seconds kStoreGracePeriod{1};

/// Even when connect_timeout has run out, a server that is there gets this long for each step of connecting.
inline constexpr std::chrono::milliseconds kShortestDialStep{500};

/// How long one of a host's addresses is tried before the next gets its turn.
inline constexpr std::chrono::seconds kLongestStoreConnect{5};

/// How long rank 0 stays in store_barrier() for the others to leave it. One that has died must not hold it
/// up.
inline constexpr std::chrono::seconds kBarrierLingerTime{5};

/// How long a further connection of a C10dStore may take. The server was there before, so it is not waited
/// for.
inline constexpr std::chrono::seconds kC10dExtraConnectTimeout{5};

/// How often a sleeping client looks for a stop request when there is no descriptor to wake it with.
inline constexpr std::chrono::milliseconds kPollIntervalWithoutEvent{50};

/// The longest that a connection stays idle before a keepalive probe. Middleboxes forget a connection after
/// as little as four minutes.
inline constexpr std::chrono::seconds kLongestStoreKeepalive{60};

inline Duration store_keepalive_interval(Duration silence_timeout) {
  if (!has_limit(silence_timeout)) return kLongestStoreKeepalive;
  return std::clamp<Duration>(silence_timeout / 2, std::chrono::seconds(1), kLongestStoreKeepalive);
}

/// When the kernel gives up on a client's connection. It is silence_timeout that judges the store, so this is
/// no sooner than that, nor than Linux's own default.
inline Duration store_unreachable_timeout(Duration silence_timeout) {
  return std::max<Duration>(std::chrono::minutes(15), 2 * silence_timeout);
}

/// When the server drops a client whose host has vanished. That only frees a descriptor, so there is no
/// hurry.
inline constexpr std::chrono::minutes kStoreClientUnreachableTimeout{10};

/// How long a closing server goes on sending the replies that it owes.
inline constexpr std::chrono::seconds kStoreClosingTime{2};

/// How long the server polls for the next request of a PyTorch client: a little more than a local round trip.
inline constexpr std::chrono::microseconds kStoreBusyPollTime{80};

/// How long a proxy holds a set, so that the sets of its other clients can share the request.
inline constexpr std::chrono::milliseconds kProxySetHoldTime{5};

/// How long a proxy holds arrivals for a late client. After that, the logs of the barrier would name workers
/// that have in fact come.
inline constexpr std::chrono::seconds kProxyArrivalHoldTime{1};

/// The pause between a proxy's attempts to reach its store again.
inline constexpr std::chrono::milliseconds kProxyRedialPause{50};

/// For how long a store must refuse before a proxy takes it for gone. A firewall can refuse for a moment too.
inline constexpr std::chrono::milliseconds kProxyRefusalTime{500};

/// How long a proxy waits for one of those attempts to connect. A fresh one beats TCP's back-off for a lost
/// SYN.
inline constexpr std::chrono::milliseconds kProxyConnectTimeout{1500};

/// For how long a request to an etcd member may make no progress, at first and at most. One that has passed a
/// write on to a dead leader takes 7 s to say so, and a new leader is there sooner.
inline constexpr Duration kFirstEtcdAttempt{2};
inline constexpr Duration kLongestEtcdAttempt{8};

/// How often an etcd watch is renewed, since a frozen member cannot be told from a quiet one; and the pause
/// before a watch that broke is opened again.
inline constexpr Duration kLongestEtcdWatch{5};
inline constexpr Duration kEtcdWatchPause{0.05};

}  // namespace rollcall::detail
