#include "store/tcp/server.h"

#include <poll.h>

#include <array>
#include <list>

#include "base/log.h"
#include "net/async_socket.h"
#include "store/c10d/protocol.h"
#include "store/tcp/busy_poller.h"
#include "store/tcp/loop_condition.h"
#include "store/tcp/request_session.h"

namespace rollcall::detail {

struct StoreServer::State {
  void accept(kj::Own<AsyncSocket> socket);
  void admit_client(int fd, const Greeting& greeting);
  void admit_c10d_client(int fd);
  void flush_all();

  Loop& loop;
  const Credentials credentials;
  const Handshake::Admit admit;
  const HandshakeLimits handshake_limits;
  const std::unique_ptr<StoreService> service;
  std::array<char, 64 << 10> buffer{};  // Every connection reads into this one.
  BusyPoller busy_poller{loop};  // For PyTorch's clients, which take several round trips for most calls.
  bool logged_full = false;
  bool logged_c10d_refusal = false;
  std::list<Client> connections{};
  kj::Canceler tasks{};  // The acceptor's, and one for each connection.
};

// Reads a client's requests and writes its replies. It stops reading while much is unsent, so a client that
// does not read its replies takes little memory.
class StoreServer::Client final : public SessionOutput {
 public:
  Client(State& server, kj::Own<AsyncSocket> socket) : server_(server), socket_(kj::mv(socket)) {}
  ~Client() noexcept override {}  // NOLINT(modernize-use-equals-default): kj's destructors may throw.

  // Ends only by failing.
  kj::Promise<void> serve() {
    auto greeted = socket_->await_client(server_.credentials).then([this](char first) {
      return first == kC10dOpening.front() ? greet_c10d(kC10dOpening) : greet();
    });
    return server_.loop.within(server_.handshake_limits.time, "the handshake", kj::mv(greeted)).then([this] {
      return write().exclusiveJoin(read());
    });
  }

  OutputQueue& output() override {
    if (!consuming_) has_output_.notify();
    return output_;
  }

  int fd() const { return socket_->fd(); }
  std::size_t receive(char* data, std::size_t size) { return socket_->connection().receive(data, size); }
  bool is_admitted() const { return session_ != nullptr; }

  // Whether nothing is left to send.
  bool flush() {
    server_.service->stats.bytes_sent += output_.send_to(socket_->connection());
    return output_.empty();
  }

 private:
  static constexpr std::size_t kMostUnsent = 256 << 10;

  kj::Promise<void> greet() {
    auto handshake = kj::heap<Handshake>(Handshake::server(
        server_.credentials, [this](const Greeting& greeting) { server_.admit_client(fd(), greeting); },
        server_.handshake_limits.bytes));
    auto done = socket_->shake_hands(*handshake);
    return done.attach(kj::mv(handshake)).then([this] { session_ = server_.service->open(*this); });
  }

  // Reads no further than the opening, of which `rest` is still to come.
  kj::Promise<void> greet_c10d(std::string_view rest) {
    return catch_errors([&]() -> kj::Promise<void> {
      while (!rest.empty()) {
        const std::size_t got = receive(server_.buffer.data(), rest.size());
        if (got == 0) return socket_->when_readable().then([this, rest] { return greet_c10d(rest); });
        if (!rest.starts_with(std::string_view(server_.buffer.data(), got))) {
          throw Error(ErrorCode::unavailable,
                      "it speaks neither rollcall's protocol nor that of PyTorch 2.2 or later");
        }
        rest.remove_prefix(got);
      }
      server_.admit_c10d_client(fd());
      session_ = server_.service->open_c10d(*this);
      if (!session_) throw Error(ErrorCode::unavailable, "PyTorch's protocol is not served here");
      speaks_c10d_ = true;
      return kj::READY_NOW;
    });
  }

  kj::Promise<void> read() {
    return catch_errors([this] {
      auto again = [this] { return read(); };
      if (output_.size() > kMostUnsent) return has_room_.wait().then(kj::mv(again));
      if (!unread_.empty()) {
        consume(std::exchange(unread_, {}));
        return kj::evalLater(kj::mv(again));
      }
      const std::size_t got = receive(server_.buffer.data(), server_.buffer.size());
      server_.service->stats.bytes_received += got;
      consume({server_.buffer.data(), got});
      if (speaks_c10d_ && got != 0) server_.busy_poller.note_request();
      // A short read has emptied the socket, so another read is needed only to find that the peer has closed.
      const bool is_drained = got == 0 || (got < server_.buffer.size() && !socket_->has_seen_end());
      if (is_drained && unread_.empty()) return socket_->when_readable().then(kj::mv(again));
      return kj::evalLater(kj::mv(again));
    });
  }

  void consume(std::string_view input) {
    consuming_ = true;
    try {
      while (!input.empty() && output_.size() <= kMostUnsent) session_->consume(input);
    } catch (const Error&) {
      flush();  // The requests before the bad one have been carried out.
      throw;
    }
    consuming_ = false;
    unread_ = input;
    if (!flush()) has_output_.notify();
  }

  kj::Promise<void> write() {
    return catch_errors([this] {
      const bool flushed = flush();
      if (output_.size() <= kMostUnsent) has_room_.notify();
      return (flushed ? has_output_.wait() : socket_->when_writable()).then([this] { return write(); });
    });
  }

  State& server_;
  kj::Own<AsyncSocket> socket_;
  OutputQueue output_;
  std::string unread_;  // Requests that wait for room in the output.
  bool consuming_ = false;
  bool speaks_c10d_ = false;
  LoopCondition has_room_;
  LoopCondition has_output_;
  std::unique_ptr<StoreSession> session_;
};

void StoreServer::State::accept(kj::Own<AsyncSocket> socket) {
  socket->set_timeouts({kStoreClientUnreachableTimeout, kLongestStoreKeepalive});
  ++service->stats.connections;
  ++service->stats.open_connections;
  const auto connection = connections.emplace(connections.end(), *this, kj::mv(socket));
  auto served = connection->serve().catch_([connection](kj::Exception&& exception) {
    if (error_number(exception) != 0) return;  // It hung up.
    log_line(connection->is_admitted() ? LogLevel::warn : LogLevel::info,
             concat("the store closed its connection from ", describe_peer(connection->fd()), ": ",
                    exception.getDescription().cStr()));
  });
  // A continuation runs only after the promises before it, which use the socket, are gone.
  loop.spawn(tasks.wrap(served.then([this, connection] {
    --service->stats.open_connections;
    connections.erase(connection);
  })));
}

void StoreServer::State::admit_client(int fd, const Greeting& greeting) {
  if (greeting.purpose != Purpose::store) {
    throw Error(ErrorCode::join_conflict, "this port belongs to a store, not to a worker");
  }
  admit(greeting);
  // The kernel gives out the lowest free descriptor, so this one's number tells how many are in use.
  const std::uint64_t limit = descriptor_limit();
  if (fd + kSpareDescriptors < limit) return;
  const std::string problem = "the store has no room for another client: " + explain_descriptor_limit(limit);
  if (!std::exchange(logged_full, true)) log_error(problem);
  throw Error(ErrorCode::overloaded, problem);
}

void StoreServer::State::admit_c10d_client(int fd) {
  if (credentials.token.empty()) return admit_client(fd, {});
  const std::string problem = "PyTorch's store protocol cannot prove a token, and this store has one";
  if (!std::exchange(logged_c10d_refusal, true)) log_warn("refused ", describe_peer(fd), ": ", problem);
  throw Error(ErrorCode::unauthenticated, problem);
}

void StoreServer::State::flush_all() {
  constexpr int kPollMilliseconds = 100;
  const TimePoint deadline = Clock::now() + kStoreClosingTime;
  for (;;) {
    std::vector<pollfd> unfinished;
    for (Client& connection : connections) {
      try {
        // Closing with input unread resets the connection, which drops what the kernel has yet to send.
        connection.receive(buffer.data(), buffer.size());
        if (!connection.flush()) unfinished.push_back({connection.fd(), POLLOUT, 0});
      } catch (const SystemError&) {
        // That client has gone.
      }
    }
    if (unfinished.empty() || Clock::now() >= deadline) return;
    ::poll(unfinished.data(), unfinished.size(), kPollMilliseconds);
  }
}

StoreServer::StoreServer(Fd listener, Credentials credentials, Handshake::Admit admit,
                         const MakeService& make_service)
    : loop_(std::make_unique<Loop>("rollcall-store")) {
  warn_if_unprotected(listener.get(), credentials.token);
  const HandshakeLimits handshake_limits = HandshakeLimits::from_environment();
  loop_->run([&] {
    std::unique_ptr<State> state(
        new State{*loop_, std::move(credentials), std::move(admit), handshake_limits, make_service(*loop_)});
    loop_->spawn(state->tasks.wrap(
        accept_forever(*loop_, std::move(listener),
                       [&server = *state](kj::Own<AsyncSocket> socket) { server.accept(kj::mv(socket)); })));
    state_ = std::move(state);
  });
}

void StoreServer::run(const std::function<void()>& task) { loop_->run(task); }

StoreServer::~StoreServer() {
  loop_->post([this] {
    state_->tasks.cancel("the store is closing");
    state_->flush_all();
    state_ = nullptr;
  });
  loop_->stop();
}

}  // namespace rollcall::detail
