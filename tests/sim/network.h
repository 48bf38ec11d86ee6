#pragma once

#include <list>

#include "timeline.h"

namespace rollcall::sim {

/// Carries packets between numbered hosts. Like TCP, it sends a dropped packet again after ever longer
/// pauses.
class Network {
 public:
  static constexpr int kAnyHost = -1;

  /// What happens to the packets from one host to another.
  struct Rule {
    enum Kind { drop, reject } kind;
    int from;
    int to;
  };

  explicit Network(Timeline& time) : time_(time), longest_delay_(time.one_in(4) ? 10ms : 1ms) {}

  void add_rule(const Rule& rule, Duration length) {
    time_.after(length, [this, added = rules_.insert(rules_.end(), rule)] { rules_.erase(added); });
  }

  bool drops(int from, int to) const { return applies(Rule::drop, from, to); }
  bool connects(int one, int other) const { return !drops(one, other) && !drops(other, one); }

  /// Whether a firewall between the two answers with resets.
  bool rejects(int one, int other) const {
    return applies(Rule::reject, one, other) || applies(Rule::reject, other, one);
  }

  void send(int from, int to, Action arrive, Duration resend_after = 200ms) {
    time_.after(time_.between(50us, longest_delay_), [=, this, arrive = std::move(arrive)]() mutable {
      if (!drops(from, to)) return arrive();
      time_.after(resend_after, [=, this, arrive = std::move(arrive)]() mutable {
        send(from, to, std::move(arrive), std::min<Duration>(2 * resend_after, 120s));
      });
    });
  }

 private:
  bool applies(Rule::Kind kind, int from, int to) const {
    return from != to && std::ranges::any_of(rules_, [&](const Rule& rule) {
             return rule.kind == kind && (rule.from == from || rule.from == kAnyHost) &&
                    (rule.to == to || rule.to == kAnyHost);
           });
  }

  Timeline& time_;
  const Duration longest_delay_;
  std::list<Rule> rules_;
};

}  // namespace rollcall::sim
