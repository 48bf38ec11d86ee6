#include <rollcall/store.h>

#include <array>

#include "base/fork.h"
#include "base/text.h"
#include "store/core/redialer.h"
#include "store/tcp/channel.h"
#include "store/tcp/dial.h"
#include "store/tcp/hosting.h"
#include "store/tcp/request_session.h"

namespace rollcall {

using detail::StoreOperation;

struct TcpStore::State {
  explicit State(TcpStoreOptions given) : options(std::move(given)) {
    options.endpoint = endpoint = detail::trim(options.endpoint);
    if (options.is_master) {
      hosting.emplace(options);
      endpoint = hosting->endpoint().to_string();
      options.endpoint = hosting->local_endpoint().to_string();
    }
    local_ip = connect(std::nullopt);
    if (options.endpoint.starts_with(detail::kUnixScheme)) {
      local_ip = strings_of(channel->call({StoreOperation::address}), 1).front();
    }
    if (options.expected_clients > 0) check_room_for(options.expected_clients);
  }

  // A second client of the server that `broken` reached.
  State(const State& broken, Duration timeout, const std::stop_token& stop)
      : options(broken.options), endpoint(broken.endpoint), local_ip(broken.local_ip) {
    options.is_master = false;
    options.connect_timeout = timeout;
    options.stop = stop;
    connect(broken.address);
  }

  // Returns the address of this end.
  std::string connect(const std::optional<detail::Address>& redial) {
    detail::DialedStore dialed = detail::dial_store(options, redial);
    address = dialed.address;
    std::string own_ip = detail::local_address(dialed.connection.fd()).endpoint().host;
    channel.emplace(std::move(dialed.connection), endpoint, options.silence_timeout, options.stop);
    return own_ip;
  }

  StoreStats stats() { return detail::to_stats(channel->call({StoreOperation::stats}).numbers); }

  void check_room_for(std::size_t clients) {
    const std::uint64_t limit = stats().descriptor_limit;
    if (clients + detail::kSpareDescriptors < limit) return;
    throw Error(ErrorCode::unavailable,
                detail::concat("the store at ", endpoint, " has no room for ", clients,
                               " clients: ", detail::explain_descriptor_limit(limit)));
  }

  // The reply to an operation on one key.
  detail::StoreReply call(StoreOperation operation, const std::string& key,
                          std::span<const std::string> values = {}, std::int64_t number = 0) {
    return channel->call({operation, {&key, 1}, values, number});
  }

  Values strings_of(const detail::StoreReply& reply, std::size_t expected) const {
    if (reply.strings.size() != expected) throw channel->unexpected_reply();
    Values strings;
    strings.reserve(expected);
    for (const detail::SharedBytes& string : reply.strings) strings.push_back(std::move(*string));
    return strings;
  }

  TcpStoreOptions options;
  std::string endpoint;
  detail::Address address;
  std::string local_ip;
  std::optional<detail::Hosting> hosting;
  std::optional<detail::StoreChannel> channel;
  detail::ProcessTag process;
};

TcpStore::TcpStore(const TcpStoreOptions& options)
    : Store(options.limits), state_(std::make_unique<State>(options)) {}

TcpStore::TcpStore(const StoreLimits& limits, std::unique_ptr<State> state)
    : Store(limits), state_(std::move(state)) {}

std::shared_ptr<Store> detail::StoreRedialer::redial(const TcpStore& broken, Duration timeout,
                                                     const std::stop_token& stop) {
  auto state = std::make_unique<TcpStore::State>(broken.state(), timeout, stop);
  return std::shared_ptr<TcpStore>(new TcpStore(broken.limits(), std::move(state)));
}

TcpStore::~TcpStore() {
  if (state_->process.is_inherited()) detail::leak(state_);
}

TcpStore::State& TcpStore::state() const {
  if (state_->process.is_inherited()) throw detail::inherited_error("this TcpStore", ErrorCode::unavailable);
  return *state_;
}

const std::string& TcpStore::endpoint() const { return state_->endpoint; }

const std::string& TcpStore::local_ip() const { return state_->local_ip; }

StoreStats TcpStore::server_stats() { return state().stats(); }

void TcpStore::do_set(const Keys& keys, const Values& values) {
  state().channel->call({StoreOperation::set, keys, values});
}

void TcpStore::do_arrive(const std::string& key, const std::string& value, std::stop_token stop) {
  try {
    state().channel->call({StoreOperation::set, {&key, 1}, {&value, 1}, detail::kArrival}, forever, stop);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::cancelled || !stop.stop_requested()) throw;
  }
}

Store::Values TcpStore::do_get(const Keys& keys, Duration timeout, std::stop_token stop) {
  return state().strings_of(state().channel->call({StoreOperation::get, keys}, timeout, stop), keys.size());
}

void TcpStore::do_wait(const Keys& keys, Duration timeout, std::stop_token stop) {
  state().channel->call({StoreOperation::wait, keys}, timeout, stop);
}

Store::Keys TcpStore::do_missing(const Keys& keys) {
  return state().channel->keys_at(state().channel->call({StoreOperation::missing, keys}), keys);
}

std::int64_t TcpStore::do_add(const std::string& key, std::int64_t delta) {
  return state().call(StoreOperation::add, key, {}, delta).number;
}

CompareSetResult TcpStore::do_compare_set(const std::string& key, const std::string& expected,
                                          const std::string& desired) {
  const detail::StoreReply reply =
      state().call(StoreOperation::compare_set, key, std::array{expected, desired});
  if (reply.outcome == detail::StoreOutcome::done) return {true, desired};
  return {false, std::move(state().strings_of(reply, 1).front())};
}

void TcpStore::do_append(const std::string& key, const std::string& value) {
  state().call(StoreOperation::append, key, {&value, 1});
}

std::int64_t TcpStore::do_delete(const Keys& keys) {
  return state().channel->call({StoreOperation::erase, keys}).number;
}

Store::Keys TcpStore::do_list(const std::string& prefix) {
  const detail::StoreReply reply = state().call(StoreOperation::list, prefix);
  return state().strings_of(reply, reply.strings.size());
}

std::int64_t TcpStore::do_count(const std::string& prefix) {
  return state().call(StoreOperation::count, prefix).number;
}

}  // namespace rollcall
