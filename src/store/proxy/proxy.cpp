#include "store/proxy/proxy.h"

#include <array>
#include <condition_variable>

#include "base/text.h"
#include "net/async_socket.h"
#include "store/core/silence_meter.h"
#include "store/proxy/merging_service.h"
#include "store/tcp/dial.h"
#include "store/tcp/hosting.h"
#include "store/tcp/loop_condition.h"
#include "store/tcp/server.h"

namespace rollcall::detail {

// Says whether the proxy takes clients, and how many it has. For any thread.
class StoreProxy::Gate {
 public:
  explicit Gate(const TcpStoreOptions& options)
      : refusal_(std::in_place, ErrorCode::overloaded,
                 concat("this host's proxy has yet to reach ", options.endpoint)) {
    jobs_.add(options.run_id);
  }

  // A client that is refused as `overloaded` tries again.
  void set_refusal(std::optional<Error> refusal) {
    const std::lock_guard lock(mutex_);
    refusal_ = std::move(refusal);
  }

  void admit(const Greeting& greeting) {
    jobs_.admit(greeting);
    const std::lock_guard lock(mutex_);
    if (closing_) throw Error(ErrorCode::overloaded, "this host's proxy is closing");
    if (refusal_) throw Error(*refusal_);
  }

  void set_clients(std::size_t count) {
    const std::lock_guard lock(mutex_);
    clients_ = count;
    changed_.notify_all();
  }

  bool close(Duration timeout) {
    std::unique_lock lock(mutex_);
    closing_ = true;
    return changed_.wait_until(lock, waitable(deadline_after(timeout)), [this] { return clients_ == 0; });
  }

 private:
  JobList jobs_;
  std::mutex mutex_;  // Guards the rest.
  std::condition_variable changed_;
  std::optional<Error> refusal_;
  std::size_t clients_ = 0;
  bool closing_ = false;
};

// Gives the merging its connection to the store and its clock. For the loop's thread only.
class StoreProxy::Service final : public MergingService {
 public:
  Service(Loop& loop, Gate& gate, const TcpStoreOptions& options)
      : MergingService(options.limits),
        loop_(loop),
        gate_(gate),
        endpoint_(options.endpoint),
        silence_(options.silence_timeout) {}
  ~Service() noexcept override { tasks_.cancel("the proxy is closing"); }

  void start(net::Connection connection) {
    local_ip_ = local_address(connection.fd()).endpoint().host;
    socket_ = kj::heap<AsyncSocket>(loop_, std::move(connection));
    gate_.set_refusal({});
    auto running = read().exclusiveJoin(write()).exclusiveJoin(watch());
    loop_.spawn(tasks_.wrap(running.catch_([this](kj::Exception&& exception) {
      const Error lost = store_lost(endpoint_, exception.getDescription().cStr());
      gate_.set_refusal(lost);
      silence_.has_expired() ? fail(SilentStoreError(lost)) : fail(lost);
      output_ = {};
      socket_ = nullptr;
    })));
  }

 private:
  OutputQueue& upstream() override {
    writer_.wake();
    return output_;
  }

  void release_soon() override {
    constexpr std::chrono::milliseconds kHoldTime{5};
    if (std::exchange(release_due_, true)) return;
    loop_.spawn(tasks_.wrap(loop_.sleep(kHoldTime).then([this] {
      release_due_ = false;
      release();
    })));
  }

  // The limit keeps the logs of a long wait from naming workers that have come.
  void release_arrivals_later() override {
    constexpr std::chrono::seconds kLongestWait{1};
    arrivals_timer_ = loop_.sleep(kLongestWait).then([this] { release_arrivals(); }).eagerlyEvaluate(nullptr);
  }

  void sessions_changed(std::size_t count) override { gate_.set_clients(count); }
  std::string local_ip() const override { return local_ip_; }

  kj::Promise<void> read() {
    return socket_->read_some(std::as_writable_bytes(std::span(buffer_))).then([this](std::size_t got) {
      return catch_errors([&] {
        heard_ = true;
        for (std::string_view input(buffer_.data(), got); !input.empty();) {
          if (const std::optional<StoreReply> reply = reader_.read(input)) receive(*reply);
        }
        return kj::evalLater([this] { return read(); });
      });
    });
  }

  kj::Promise<void> write() {
    try {
      output_.send_to(socket_->connection());
    } catch (const SystemError&) {
      // Replies that came before the break still count, so reading is left to report it.
      socket_->connection().shut_down();
      return kj::NEVER_DONE;
    }
    if (output_.empty()) return writer_.sleep().then([this] { return write(); });
    return socket_->when_writable().then([this] {
      heard_ = true;  // The store is taking a long request in.
      return write();
    });
  }

  // The proxy answers its clients' pings itself, so it is the one to notice a silent store.
  kj::Promise<void> watch() {
    if (silence_.limit() <= forever) return kj::NEVER_DONE;
    const bool was_waiting = has_unanswered();
    const TimePoint until = silence_.start_sleep(deadline_after(silence_.limit() / 20));
    return loop_.sleep(timeout_until(until)).then([this, was_waiting]() -> kj::Promise<void> {
      silence_.end_sleep();
      if (std::exchange(heard_, false) || !was_waiting) silence_.heard();
      if (silence_.has_expired()) {
        return to_kj(Error(ErrorCode::unavailable, concat("it has been silent for ", silence_.limit())));
      }
      if (silence_.take_ping()) ping();
      return watch();
    });
  }

  Loop& loop_;
  Gate& gate_;
  const std::string endpoint_;
  std::string local_ip_;
  kj::Own<AsyncSocket> socket_;
  std::array<char, 64 << 10> buffer_{};
  StoreReplyReader reader_;
  OutputQueue output_;
  LoopCondition writer_;
  SilenceMeter silence_;
  bool heard_ = false;
  bool release_due_ = false;
  kj::Promise<void> arrivals_timer_ = nullptr;
  kj::Canceler tasks_;
};

struct StoreProxy::State {
  State(const std::string& name, const TcpStoreOptions& options)
      : gate(options),
        server(
            listen_on(unix_address(name)), options.token,
            [this](const Greeting& greeting) { gate.admit(greeting); },
            [&](Loop& loop) {
              auto made = std::make_unique<Service>(loop, gate, options);
              service = made.get();
              return made;
            }) {}

  Gate gate;
  Service* service = nullptr;  // The server owns it.
  StoreServer server;
};

StoreProxy::StoreProxy(const std::string& name, const TcpStoreOptions& upstream)
    : state_(std::make_unique<State>(name, upstream)) {
  net::Connection connection = dial_store(upstream).connection;
  state_->server.run([&] { state_->service->start(std::move(connection)); });
}

StoreProxy::~StoreProxy() = default;

bool StoreProxy::wait_until_unused(Duration timeout) { return state_->gate.close(timeout); }

}  // namespace rollcall::detail
