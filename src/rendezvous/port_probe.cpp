#include "rendezvous/port_probe.h"

#include <poll.h>

#include <algorithm>

#include "base/text.h"

namespace rollcall::detail {

PortProbe::PortProbe(const std::vector<Endpoint>& endpoints) {
  const auto noting_failure = [this](const auto& step) {
    try {
      step();
    } catch (const Error& error) {
      if (std::ranges::count(problems_, error.what()) == 0) problems_.emplace_back(error.what());
    }
  };
  for (const Endpoint& endpoint : endpoints) {
    noting_failure([&] {
      for (const Address& address : resolve(endpoint))
        noting_failure([&] { attempts_.push_back({endpoint, address, start_connect(address)}); });
    });
  }
}

std::optional<Endpoint> PortProbe::next_listening(TimePoint deadline) {
  while (!attempts_.empty()) {
    std::vector<pollfd> entries;
    entries.reserve(attempts_.size());
    for (const Attempt& attempt : attempts_) entries.push_back({attempt.socket.get(), POLLOUT, 0});
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now()).count();
    if (::poll(entries.data(), entries.size(), static_cast<int>(std::clamp<long>(left, 0, 60'000))) == 0)
      break;

    const auto ready = std::ranges::find_if(entries, [](const pollfd& entry) { return entry.revents != 0; });
    if (ready == entries.end()) continue;  // A signal.
    const auto place = attempts_.begin() + (ready - entries.begin());
    const Attempt attempt = std::move(*place);
    attempts_.erase(place);
    try {
      finish_connect(attempt.socket.get(), attempt.address);
      std::erase_if(attempts_, [&](const Attempt& other) { return other.endpoint == attempt.endpoint; });
      return attempt.endpoint;
    } catch (const SystemError& error) {
      problems_.emplace_back(error.what());
    }
  }
  return std::nullopt;
}

Error PortProbe::failure() const {
  std::string text;
  for (const std::string& problem : problems_) text += concat(text.empty() ? "" : "; ", problem);
  for (const Attempt& attempt : attempts_)
    text += concat(text.empty() ? "" : "; ", attempt.address.endpoint().to_string(), " does not answer");
  return {ErrorCode::unavailable, text};
}

}  // namespace rollcall::detail
