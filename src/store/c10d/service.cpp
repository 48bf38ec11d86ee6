#include "store/c10d/service.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "base/text.h"
#include "store/c10d/protocol.h"

namespace rollcall::detail {
namespace {

// As PyTorch reads a counter: blanks and a sign may come before it, and anything after.
std::int64_t read_c10d_counter(const std::string& key, std::string_view value) {
  std::string_view digits = trim(value);
  if (digits.starts_with('+')) digits.remove_prefix(1);
  std::int64_t number = 0;
  if (std::from_chars(digits.data(), digits.data() + digits.size(), number).ec == std::errc()) return number;
  throw Error(ErrorCode::invalid_argument,
              concat("it added to the key ", quote(key), ", whose value ", quote(value), " is not a number"));
}

}  // namespace

// The protocol has no error replies, so a request that fails closes the connection.
class C10dService::Session final : public StoreSession {
 public:
  Session(C10dService& service, SessionOutput& sink)
      : service_(service), table_(service.table_), sink_(sink), reader_(service.limits_) {}
  ~Session() override { stop_waiting(); }

  void consume(std::string_view& input) override {
    C10dRequest* request = reader_.read(input);
    if (request == nullptr) return;
    if (request->operation != C10dOperation::ping && request->operation != C10dOperation::cancel_wait) {
      ++service_.stats_.requests;
    }
    execute(request->operation, request->keys, request->values, request->number);
  }

 private:
  void execute(C10dOperation operation, Keys& keys, Values& values, std::int64_t number) {
    using enum C10dOperation;
    switch (operation) {
      case set:
      case multi_set:
        return table_.put(keys, std::move(values));
      case get:
      case multi_get:
        for (const std::string& key : keys) send_value_of(key, {});
        return;
      case compare_set:
        if (is_expected(table_.value(keys[0]), values[0])) table_.put(keys[0], std::move(values[1]));
        return send_value_of(keys[0], values[0]);
      case add:
        return send_number(increase(keys[0], number));
      case append:
        return table_.append(keys[0], values[0], service_.limits_);
      case delete_key:
        return send_number(table_.erase(keys[0]) ? 1 : 0);
      case check:
        return send(std::ranges::all_of(keys, [this](const auto& key) { return is_present(key); })
                        ? kC10dReady
                        : kC10dNotReady);
      case wait:
        return start_wait(std::move(keys));
      case barrier:
        return enter_barrier(keys[0], number);
      case cancel_wait:
        stop_waiting();
        return send(kC10dNotReady);
      case num_keys:
        return send_number(std::ssize(table_));
      case list_keys:
        send_number(std::ssize(table_));
        for (const std::string_view key : table_.list({})) send_string(key);
        return;
      case queue_push:
        service_.queues_[keys[0]].push_back(share(std::move(values[0])));
        return table_.offer(keys[0]);
      case queue_pop:
      case queue_len:
        return look_into_queue(keys[0], operation == queue_pop);
      case ping:
        return send(c10d_bytes(number, 4));
      case validate:
        return;
    }
  }

  bool is_present(const std::string& key) const {
    return table_.find(key) != nullptr || service_.queues_.contains(key);
  }

  std::int64_t increase(const std::string& key, std::int64_t delta) {
    const std::string* value = table_.value(key);
    std::int64_t sum = value != nullptr ? read_c10d_counter(key, *value) : 0;
    __builtin_add_overflow(sum, delta, &sum);  // Wraps, as in PyTorch.
    table_.put(key, std::to_string(sum));
    return sum;
  }

  void look_into_queue(const std::string& key, bool pop) {
    const auto found = service_.queues_.find(key);
    if (found == service_.queues_.end()) return send_number(0);
    std::deque<SharedBytes>& queue = found->second;
    send_number(std::ssize(queue));
    if (!pop) return;
    send_string(queue.front());
    queue.pop_front();
    if (queue.empty()) service_.queues_.erase(found);
  }

  void start_wait(Keys keys) {
    start_waiting();
    std::erase_if(keys, [this](const std::string& key) { return is_present(key); });
    if (keys.empty()) return release();
    wait_.emplace(table_, std::move(keys), KeyTable::Wait::Until::each_offered, [this] { release(); });
  }

  void enter_barrier(const std::string& key, std::int64_t world_size) {
    const std::int64_t arrived = increase(key, 1);
    start_waiting();
    BarrierWaiters& waiters = service_.barrier_waiters_;
    barrier_place_ = waiters.emplace(key, this);
    if (arrived < world_size) return;
    for (auto it = waiters.find(key); it != waiters.end(); it = waiters.find(key)) it->second->release();
  }

  void start_waiting() {
    // Replies carry no tag, so the client could not tell two waits apart.
    if (waiting_) throw Error(ErrorCode::invalid_argument, "it started a second wait on one connection");
    waiting_ = true;
    ++service_.stats_.pending_waits;
  }

  void stop_waiting() {
    if (!std::exchange(waiting_, false)) return;
    --service_.stats_.pending_waits;
    wait_.reset();
    if (barrier_place_) service_.barrier_waiters_.erase(*barrier_place_);
    barrier_place_.reset();
  }

  void release() {
    stop_waiting();
    send(kC10dReady);
  }

  void send(std::string_view bytes) { sink_.output().append(bytes); }
  void send_number(std::int64_t number) { send(c10d_bytes(number)); }

  void send_string(std::string_view string) {
    send_number(std::ssize(string));
    send(string);
  }

  void send_string(const SharedBytes& string) {
    send_number(std::ssize(*string));
    sink_.output().append(string);
  }

  void send_value_of(const std::string& key, std::string_view if_absent) {
    const KeyTable::Entry* entry = table_.find(key);
    entry != nullptr ? send_string(entry->value) : send_string(if_absent);
  }

  C10dService& service_;
  KeyTable& table_;
  SessionOutput& sink_;
  C10dRequestReader reader_;
  bool waiting_ = false;  // In one of the two ways below.
  std::optional<KeyTable::Wait> wait_;
  std::optional<BarrierWaiters::iterator> barrier_place_;
};

std::unique_ptr<StoreSession> C10dService::open(SessionOutput& sink) {
  return std::make_unique<Session>(*this, sink);
}

}  // namespace rollcall::detail
