#include "store/proxy/merging_service.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/text.h"

namespace rollcall::detail {
namespace {

constexpr std::size_t kMostHeld = 1024;

// Merging saves little on a long request, and would copy it.
bool is_long(const Keys& keys, const Values& values) {
  constexpr std::size_t kLongSet = 16 << 10;
  std::size_t bytes = 0;
  for (std::size_t i = 0; i < keys.size(); ++i) bytes += 8 + keys[i].size() + values[i].size();
  return bytes > kLongSet;
}

bool is_read(StoreOperation operation) {
  return operation == StoreOperation::get || operation == StoreOperation::wait ||
         operation == StoreOperation::missing;
}

// Whether the answer describes the moment at which it is given. A wait for several keys remembers each one.
bool answers_for_one_moment(StoreOperation operation, const Keys& keys) {
  return operation != StoreOperation::wait || keys.size() == 1;
}

}  // namespace

class MergingService::Session final : public RequestSession {
 public:
  Session(MergingService& service, SessionOutput& sink)
      : RequestSession(sink, service.stats, service.limits_),
        number(++service.last_session_),
        failure(service.failure_),
        service_(service) {
    if (!failure) service_.sessions_.emplace(number, this);
    service_.sessions_changed(++service_.open_sessions_);
  }

  ~Session() override {
    for (const std::uint64_t id : pending) service_.cancel({number, id}, false);
    if (!pending.empty()) --service_.busy_sessions_;
    service_.sessions_.erase(number);
    if (!service_.awaits_an_arrival()) service_.release_arrivals();
    service_.sessions_changed(--service_.open_sessions_);
  }

  const std::uint64_t number;
  std::optional<StoreFailure> failure;
  std::set<std::uint64_t> pending;
  std::uint64_t barriers = 0;  // How many it has arrived at.

 private:
  void handle(StoreRequest& request) override {
    if (request.operation != StoreOperation::cancel) check_room(pending.size());
    service_.handle(*this, request);
  }

  MergingService& service_;
};

MergingService::MergingService(const StoreLimits& limits) : limits_(limits) {}

MergingService::~MergingService() = default;

std::unique_ptr<StoreSession> MergingService::open(SessionOutput& sink) {
  return std::make_unique<Session>(*this, sink);
}

void MergingService::handle(Session& session, StoreRequest& request) {
  const ClientRequest client{session.number, request.id};
  if (request.operation == StoreOperation::cancel) return cancel(client, true);
  if (session.failure) session.failure->raise();
  if (request.operation == StoreOperation::address)
    return session.reply(request.id, {.strings = {share(local_ip())}});
  if (!session.pending.insert(request.id).second) {
    throw Error(ErrorCode::invalid_argument, concat("request ", request.id, " is still pending"));
  }
  if (session.pending.size() == 1) ++busy_sessions_;

  if (request.operation == StoreOperation::set) {
    HeldSet set{client, std::move(request.keys), std::move(request.values)};
    // Who else will arrive is known only from the second barrier on.
    const bool is_expected = holds_arrivals_ && request.number == kArrival && ++session.barriers > 1;
    return is_expected ? hold_arrival(session, std::move(set)) : hold_set(std::move(set));
  }
  if (is_read(request.operation)) {
    share_read(client, {request.operation, std::move(request.keys)});
  } else {
    send({request.operation, request.keys, request.values, request.number}, {.clients = {{client, 0}}});
  }
  schedule_release(false);
}

void MergingService::hold_set(HeldSet set) {
  if (is_long(set.keys, set.values)) return send_alone(set);
  const bool was_alone = set.client.first == lone_setter_;
  held_.push_back(std::move(set));
  schedule_release(was_alone || held_.size() >= kMostHeld);
}

void MergingService::hold_arrival(Session& session, HeldSet set) {
  if (is_long(set.keys, set.values)) return send_alone(set);
  barrier_ = session.barriers;
  arrivals_.push_back(std::move(set));
  if (arrivals_.size() >= kMostHeld || !awaits_an_arrival()) return release_arrivals();
  if (arrivals_.size() == 1) release_arrivals_later();
}

// A client that has missed a whole barrier is lost, or takes no part, and so is not waited for again.
bool MergingService::awaits_an_arrival() const {
  return !arrivals_.empty() && std::ranges::any_of(sessions_, [this](const auto& entry) {
    return entry.second->barriers + 1 == barrier_;
  });
}

void MergingService::release_arrivals() {
  if (arrivals_.empty()) return;
  std::ranges::move(std::exchange(arrivals_, {}), std::back_inserter(held_));
  release();
}

void MergingService::send_alone(const HeldSet& set) {
  send({StoreOperation::set, set.keys, set.values}, {.clients = {{set.client, 0}}});
}

// Once every client is waiting for something, nobody is left to join in. So the last worker to arrive at a
// barrier sends all the arrivals off, and holding the others has cost nothing.
void MergingService::schedule_release(bool at_once) {
  if (held_.empty() && !needs_fence_) return;
  at_once || busy_sessions_ == sessions_.size() ? release() : release_soon();
}

void MergingService::release() {
  const bool needs_fence = std::exchange(needs_fence_, false);
  if (held_.empty()) return needs_fence ? ping() : void();
  lone_setter_ = held_.size() == 1 && busy_sessions_ < sessions_.size() ? held_.front().client.first : 0;
  Keys keys;
  Values values;
  for (const HeldSet& set : held_) {
    keys.insert(keys.end(), set.keys.begin(), set.keys.end());
    values.insert(values.end(), set.values.begin(), set.values.end());
  }
  send({StoreOperation::set, keys, values}, {.sets = std::exchange(held_, {})});
}

void MergingService::ping() {
  if (!failure_) send({StoreOperation::ping}, {});
}

void MergingService::share_read(ClientRequest client, ReadQuery query) {
  if (!answers_for_one_moment(query.first, query.second)) {
    send_read({.clients = {{client, last_id_}}, .query = std::move(query)});
    return;
  }
  const auto found = open_reads_.find(query);
  if (found == open_reads_.end()) {
    const std::uint64_t id = send_read({.clients = {{client, last_id_}}, .query = query});
    open_reads_.emplace(std::move(query), id);
    return;
  }
  unanswered_.at(found->second).clients.emplace(client, last_id_);
  read_of_[client] = found->second;
  needs_fence_ = needs_fence_ || query.first != StoreOperation::missing;
}

// The answer to a cancelled read lists the missing keys. Others may share that read, so a client that wants
// the answer gets a read of its own, which is cancelled at once.
void MergingService::cancel(ClientRequest client, bool wants_answer) {
  if (std::ranges::count(arrivals_, client, &HeldSet::client) != 0) return release_arrivals();
  const auto found = read_of_.find(client);
  if (found == read_of_.end()) return;
  const std::uint64_t id = found->second;
  read_of_.erase(found);
  UpstreamRequest& pending = unanswered_.at(id);
  pending.clients.erase(client);
  if (pending.clients.empty() && !pending.is_cancelled) {
    open_reads_.erase(pending.query);
    send_cancel(id);
  }
  if (wants_answer) send_cancel(send_read({.clients = {{client, last_id_}}, .query = pending.query}));
}

std::uint64_t MergingService::send(const StoreRequestView& request, UpstreamRequest pending) {
  write_request(upstream(), ++last_id_, request);
  unanswered_.emplace(last_id_, std::move(pending));
  return last_id_;
}

std::uint64_t MergingService::send_read(UpstreamRequest pending) {
  const ReadQuery query = pending.query;
  if (const auto found = cache_.find(query.second);
      found != cache_.end() && query.first == StoreOperation::get) {
    pending.known = found->second;
  }
  for (const auto& entry : pending.clients) read_of_[entry.first] = last_id_ + 1;
  const std::int64_t known_revision = pending.known ? pending.known->number : 0;
  return send({query.first, query.second, {}, known_revision}, std::move(pending));
}

void MergingService::send_cancel(std::uint64_t id) {
  unanswered_.at(id).is_cancelled = true;
  write_request(upstream(), id, {StoreOperation::cancel});
}

void MergingService::receive(const StoreReply& reply) {
  auto node = unanswered_.extract(reply.id);
  if (!node) return;
  last_seen_id_ = std::max(last_seen_id_, reply.id);
  if (is_read(node.mapped().query.first)) return settle_read(std::move(node.mapped()), reply);
  for (const auto& entry : node.mapped().clients) answer(entry.first, reply);
  for (const HeldSet& set : node.mapped().sets) {
    reply.outcome == StoreOutcome::failed ? send_alone(set) : answer(set.client, reply);
  }
}

// The store takes requests in order and answers in order. If it had seen a request that went up after a
// client came, then this answer was made after the client came, too. For any other client it may be stale, so
// the read is sent again. To make that rare, some request (the fence) is sent after a client joins a read.
void MergingService::settle_read(UpstreamRequest pending, const StoreReply& reply) {
  const auto& [operation, keys] = pending.query;
  if (!pending.is_cancelled) open_reads_.erase(pending.query);
  if (operation == StoreOperation::get && keys.size() == 1 && reply.outcome == StoreOutcome::done)
    add_to_cache(keys, reply);
  const StoreReply& result =
      pending.known && reply.outcome == StoreOutcome::unchanged ? *pending.known : reply;

  UpstreamRequest again{.query = pending.query};
  for (const auto& [client, came_after] : pending.clients) {
    read_of_.erase(client);
    if (came_after < last_seen_id_) {
      answer(client, result);
    } else {
      again.clients.emplace(client, came_after);
    }
  }
  if (!again.clients.empty()) open_reads_.emplace(std::move(pending.query), send_read(std::move(again)));
}

void MergingService::add_to_cache(const Keys& keys, const StoreReply& reply) {
  constexpr std::size_t kWorthCaching = 1024;
  constexpr std::size_t kCacheCapacity = std::size_t{128} << 20;
  std::size_t bytes = 0;
  for (const SharedBytes& string : reply.strings) bytes += string->size();
  if (bytes < kWorthCaching || bytes > kCacheCapacity) return;
  for (const std::string& key : keys) bytes += key.size();
  // All clients read a long value at about the same time, so a full cache can simply be emptied.
  if ((cached_bytes_ += bytes) > kCacheCapacity) {
    cache_.clear();
    cached_bytes_ = bytes;
  }
  cache_[keys] = std::make_shared<StoreReply>(reply);
}

void MergingService::answer(ClientRequest client, const StoreReply& reply) {
  const auto found = sessions_.find(client.first);
  if (found == sessions_.end()) return;
  Session& session = *found->second;
  session.reply(client.second, reply);
  if (session.pending.erase(client.second) > 0 && session.pending.empty()) --busy_sessions_;
}

void MergingService::fail(const Error& error) {
  failure_.emplace(error);
  const StoreReply reply = StoreReply::failure(error);
  for (const auto& [number, session] : sessions_) {
    while (!session->pending.empty()) answer({number, *session->pending.begin()}, reply);
    session->failure = failure_;
  }
  sessions_.clear();
  unanswered_.clear();
  open_reads_.clear();
  read_of_.clear();
  held_.clear();
  arrivals_.clear();
  cache_.clear();
  cached_bytes_ = 0;
  needs_fence_ = false;
}

// Some of the clients that come back repeat their last arrival and some do not, so counting arrivals no
// longer tells who is at which barrier. From now on arrivals are merged like other sets.
void MergingService::resume() {
  failure_.reset();
  holds_arrivals_ = false;
}

}  // namespace rollcall::detail
