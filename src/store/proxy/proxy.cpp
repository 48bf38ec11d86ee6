#include "store/proxy/proxy.h"

#include <array>
#include <condition_variable>

#include "base/log.h"
#include "base/mutex.h"
#include "net/async_socket.h"
#include "store/core/silence_meter.h"
#include "store/proxy/merging_service.h"
#include "store/tcp/dial.h"
#include "store/tcp/hosting.h"
#include "store/tcp/loop_condition.h"
#include "store/tcp/server.h"

namespace rollcall::detail {

// Says whether the proxy takes clients, and how many it has. For any thread.
class StoreProxy::Admission {
 public:
  explicit Admission(const TcpStoreOptions& options)
      : refusal_(std::in_place, ErrorCode::overloaded,
                 concat("this host's proxy has yet to reach ", options.endpoint)) {
    jobs_.add(options.run_id);
  }

  // A client that is refused as `overloaded` tries again.
  void set_refusal(std::optional<Error> refusal) {
    const MutexLock lock(mutex_);
    refusal_ = std::move(refusal);
  }

  void admit(const Greeting& greeting) {
    jobs_.admit(greeting);
    const MutexLock lock(mutex_);
    if (closing_) throw Error(ErrorCode::overloaded, "this host's proxy is closing");
    if (refusal_) throw Error(*refusal_);
  }

  void set_clients(std::size_t count) {
    const MutexLock lock(mutex_);
    clients_ = count;
    changed_.notify_all();
  }

  bool close(Duration timeout) {
    MutexLock lock(mutex_);
    closing_ = true;
    return changed_.wait_until(lock, waitable(deadline_after(timeout)),
                               [this]() ROLLCALL_REQUIRES(mutex_) { return clients_ == 0; });
  }

 private:
  JobList jobs_;
  Mutex mutex_;
  std::condition_variable changed_;
  std::optional<Error> refusal_ ROLLCALL_GUARDED_BY(mutex_);
  std::size_t clients_ ROLLCALL_GUARDED_BY(mutex_) = 0;
  bool closing_ ROLLCALL_GUARDED_BY(mutex_) = false;
};

// Gives the merging logic its connection to the store and its timers. For the loop's thread only.
class StoreProxy::Service final : public MergingService {
 public:
  Service(Loop& loop, Admission& admission, const TcpStoreOptions& options)
      : MergingService(options.limits),
        loop_(loop),
        admission_(admission),
        options_(options),
        silence_(options.silence_timeout) {}
  ~Service() noexcept override { tasks_.cancel("the proxy is closing"); }

  void start(DialedStore store) {
    address_ = store.address;
    local_ip_ = local_address(store.connection.fd()).endpoint().host;
    serve(kj::heap<AsyncSocket>(loop_, std::move(store.connection)));
  }

 private:
  OutputQueue& upstream() override {
    has_output_.notify();
    return output_;
  }

  void release_soon() override {
    if (std::exchange(release_due_, true)) return;
    loop_.spawn(tasks_.wrap(loop_.sleep(kProxySetHoldTime).then([this] {
      release_due_ = false;
      release();
    })));
  }

  void release_arrivals_later() override {
    arrivals_timer_ =
        loop_.sleep(kProxyArrivalHoldTime).then([this] { release_arrivals(); }).eagerlyEvaluate(nullptr);
  }

  void sessions_changed(std::size_t count) override { admission_.set_clients(count); }
  std::string local_ip() const override { return local_ip_; }

  void serve(kj::Own<AsyncSocket> socket) {
    socket_ = kj::mv(socket);
    socket_->set_timeouts(
        {store_unreachable_timeout(silence_.limit()), store_keepalive_interval(silence_.limit())});
    silence_.heard();
    admission_.set_refusal({});
    auto running = read().exclusiveJoin(write()).exclusiveJoin(time_silence());
    loop_.spawn(tasks_.wrap(running.catch_([this](kj::Exception&& exception) { on_break(exception); })));
  }

  void on_break(const kj::Exception& exception) {
    const Error lost = store_lost(options_.endpoint, exception.getDescription().cStr());
    silence_.has_expired() ? fail(SilentStoreError(lost)) : fail(lost);
    output_ = {};
    reader_ = {};
    socket_ = nullptr;
    if (error_number(exception) == 0)
      return admission_.set_refusal(lost);  // It was silent, or sent nonsense.
    admission_.set_refusal(
        Error(ErrorCode::overloaded, concat("this host's proxy is reconnecting to ", options_.endpoint)));
    loop_.spawn(tasks_.wrap(redial(0)));
  }

  // Tries until the store answers, has refused for a while, or has had the rest of its silence_timeout. In
  // the last two cases the proxy turns clients away for good.
  kj::Promise<void> redial(int refusals) {
    const Duration allowed = timeout_until(silence_.start_sleep(deadline_after(kLongestStoreConnect)));
    auto attempt = loop_.sleep(kProxyRedialPause).then([this, allowed] {
      return loop_.within(allowed, "connecting again", dial());
    });
    return attempt.then(
        [this](kj::Own<AsyncSocket> socket) -> kj::Promise<void> {
          log_info("this host's proxy has reconnected to the store at ", options_.endpoint);
          resume();
          serve(kj::mv(socket));
          return kj::READY_NOW;
        },
        [this, refusals](kj::Exception&& exception) -> kj::Promise<void> {
          silence_.end_sleep();
          const Error error = to_error(exception);
          const int number = error_number(exception);
          const bool was_refused = number == ECONNREFUSED || number == ECONNRESET || number == EPIPE;
          const bool is_transient = was_refused ? refusals * kProxyRedialPause < kProxyRefusalTime
                                                : number != 0 || error.code() == ErrorCode::timeout ||
                                                      error.code() == ErrorCode::overloaded;
          if (is_transient && !silence_.has_expired()) return redial(was_refused ? refusals + 1 : 0);
          admission_.set_refusal(store_lost(options_.endpoint, error.what()));
          return kj::READY_NOW;
        });
  }

  kj::Promise<kj::Own<AsyncSocket>> dial() {
    auto connected =
        loop_.within(kProxyConnectTimeout, "connecting again", AsyncSocket::connect(loop_, address_));
    return connected.then([this](kj::Own<AsyncSocket> socket) {
      auto shaken = socket->greet(credentials_of(options_), {.job = options_.run_id});
      return shaken.then([socket = kj::mv(socket)]() mutable { return kj::mv(socket); });
    });
  }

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
      // Replies that came before the break must still be delivered, so the next read reports the failure.
      socket_->connection().shut_down();
      return kj::NEVER_DONE;
    }
    if (output_.empty()) return has_output_.wait().then([this] { return write(); });
    return socket_->when_writable().then([this] {
      heard_ = true;  // Room to write shows that the store is reading a long request.
      return write();
    });
  }

  // The proxy answers its clients' pings itself, so it is the one to notice a silent store.
  kj::Promise<void> time_silence() {
    if (!has_limit(silence_.limit())) return kj::NEVER_DONE;
    const bool was_waiting = has_unanswered();
    const TimePoint until = silence_.start_sleep(deadline_after(silence_.limit() / 20));
    return loop_.sleep(timeout_until(until)).then([this, was_waiting]() -> kj::Promise<void> {
      silence_.end_sleep();
      if (std::exchange(heard_, false) || !was_waiting) silence_.heard();
      if (silence_.has_expired()) {
        return to_kj(Error(ErrorCode::unavailable, concat("it has been silent for ", silence_.limit())));
      }
      if (silence_.take_ping()) ping();
      return time_silence();
    });
  }

  Loop& loop_;
  Admission& admission_;
  const TcpStoreOptions options_;
  Address address_;
  std::string local_ip_;
  kj::Own<AsyncSocket> socket_;
  std::array<char, 64 << 10> buffer_{};
  StoreReplyReader reader_;
  OutputQueue output_;
  LoopCondition has_output_;
  SilenceMeter silence_;
  bool heard_ = false;
  bool release_due_ = false;
  kj::Promise<void> arrivals_timer_ = nullptr;
  kj::Canceler tasks_;
};

struct StoreProxy::State {
  State(const std::string& name, const TcpStoreOptions& options)
      : admission(options),
        server(
            listen_on(unix_address(name)), credentials_of(options),
            [this](const Greeting& greeting) { admission.admit(greeting); },
            [&](Loop& loop) {
              auto made = std::make_unique<Service>(loop, admission, options);
              service = made.get();
              return made;
            }) {}

  Admission admission;
  Service* service = nullptr;  // The server owns it.
  StoreServer server;
};

StoreProxy::StoreProxy(const std::string& name, const TcpStoreOptions& upstream)
    : state_(std::make_unique<State>(name, upstream)) {
  DialedStore store = dial_store(upstream);
  state_->server.run([&] { state_->service->start(std::move(store)); });
}

StoreProxy::~StoreProxy() = default;

bool StoreProxy::wait_until_unused(Duration timeout) { return state_->admission.close(timeout); }

}  // namespace rollcall::detail
