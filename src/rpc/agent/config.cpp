#include "rpc/agent/config.h"

#include <algorithm>
#include <thread>

#include "base/cpu.h"
#include "base/text.h"

namespace rollcall::detail {
namespace {

constexpr std::size_t kLongestName = 256;
constexpr int kMostThreads = 1 << 16;

// The field if it is set, else its variable. Numbers go through text too, so that one parser checks both.
std::optional<Setting> choose(const char* field, const std::string& value, const char* variable) {
  return value.empty() ? read_variable(variable) : Setting{field, value};
}

template <class Number>
std::optional<Setting> choose(const char* field, const std::optional<Number>& value, const char* variable) {
  return choose(field, value ? std::to_string(*value) : std::string(), variable);
}

Duration choose_peer_timeout(const Options& options) {
  if (options.peer_timeout) return *options.peer_timeout;
  const auto setting = read_variable("ROLLCALL_PEER_TIMEOUT");
  return setting ? setting->as_duration() : Duration(30);
}

// Unlike a timeout it has no value for "for ever", since zero stands for not waiting.
std::optional<Duration> choose_wait(const char* field, std::optional<Duration> value, const char* variable) {
  const std::optional<Setting> setting =
      value ? Setting{field, std::to_string(value->count())} : read_variable(variable);
  if (!setting) return std::nullopt;
  const Duration wait = value ? *value : setting->as_duration();
  if (!(wait >= Duration(0))) setting->reject("must be 0, for not waiting, or more");
  return wait;
}

std::string choose_name(const Options& options, int rank) {
  const auto setting = choose("name", options.name, "ROLLCALL_NAME");
  if (!setting) return rank < 0 ? "" : concat("worker", rank);
  if (setting->value.size() > kLongestName || !is_printable(setting->value)) {
    setting->reject(concat("must be 1 to ", kLongestName, " bytes of UTF-8 without control characters"));
  }
  return setting->value;
}

TransportChoice choose_transport(const Options& options) {
  const auto setting = choose("transport", options.transport, "ROLLCALL_TRANSPORT");
  const std::string word = setting ? to_lower(trim(setting->value)) : "auto";
  if (word == "auto") return TransportChoice::automatic;
  if (word == "shm") return TransportChoice::shm;
  if (word == "tcp") return TransportChoice::tcp;
  if (word == "capnp") return TransportChoice::capnp;
  setting->reject("must be auto, shm, tcp or capnp");
}

std::uint64_t positive_size(const Setting& setting) {
  const std::uint64_t size = setting.as_size();
  if (size == 0) setting.reject("must be more than 0");
  return size;
}

}  // namespace

Config::Config(const Options& options)
    : peer_timeout(choose_peer_timeout(options)),
      rejoin_timeout(choose_wait("rejoin_timeout", options.rejoin_timeout, "ROLLCALL_REJOIN_TIMEOUT")
                         .value_or(Duration(60))),
      plan(plan_rendezvous({.master_endpoint = options.master_endpoint,
                            .rank = options.rank,
                            .world_size = options.world_size,
                            .token = options.token,
                            .join_timeout = options.join_timeout,
                            .run_id = options.run_id,
                            .silence_timeout = peer_timeout,
                            .store = options.store,
                            .elastic = options.elastic,
                            .tls = options.tls})),
      store_was_given(options.store != nullptr),
      name(choose_name(options, plan.rank)),
      connections{.credentials = plan.credentials,
                  .peer_timeout = peer_timeout,
                  .transport = choose_transport(options),
                  .handshake = HandshakeLimits::from_environment()} {
  auto listen = choose("worker_endpoint", options.worker_endpoint, "ROLLCALL_WORKER_ENDPOINT");
  if (!listen) listen = read_variable("PADDLE_WORKER_ENDPOINT");
  if (listen) worker_endpoint = parse_endpoint_range(*listen);
  if (const auto setting = choose("advertised_endpoint", options.advertised_endpoint, "ROLLCALL_ADVERTISE")) {
    advertised_endpoint = parse_endpoint(*setting);
  }
  if (const auto setting = read_variable("ROLLCALL_SINGLE_COPY");
      setting && to_lower(setting->value) != "auto") {
    connections.single_copy = setting->as_bool() ? SingleCopy::always : SingleCopy::never;
  }

  threads.spin = SpinPolicy::from(choose_wait("spin", options.spin, "ROLLCALL_SPIN"), read_cpu_quota());
  threads.running = std::max(threads.running, static_cast<int>(std::thread::hardware_concurrency()));
  if (const auto setting = choose("handler_threads", options.handler_threads, "ROLLCALL_HANDLER_THREADS")) {
    threads.running = static_cast<int>(setting->as_integer(1, kMostThreads));
  }
  if (const auto setting =
          choose("max_blocked_threads", options.max_blocked_threads, "ROLLCALL_MAX_BLOCKED_THREADS")) {
    threads.blocked = static_cast<int>(setting->as_integer(1, kMostThreads));
  }
  if (const auto setting = choose("max_call_bytes", options.max_call_bytes, "ROLLCALL_MAX_CALL_BYTES")) {
    calls.call_bytes = positive_size(*setting);
  }
  if (const auto setting = choose("window_bytes", options.window_bytes, "ROLLCALL_WINDOW_BYTES")) {
    calls.window_bytes = positive_size(*setting);
  }
  if (const auto setting =
          choose("max_queued_bytes", options.max_queued_bytes, "ROLLCALL_MAX_QUEUED_BYTES")) {
    calls.queued_bytes = positive_size(*setting);
  }
}

}  // namespace rollcall::detail
