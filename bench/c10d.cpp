// One client of PyTorch's store protocol, against rollcall's server (variant=rollcall) or against the one
// whose port is in STORE_PORT (variant=external), which peers/torch_store.py provides.

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <rollcall/store.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <cstdlib>
#include <optional>
#include <stdexcept>

#include "harness.h"

namespace {

using bench::check;
using namespace std::string_literals;

enum Opcode : char { kSet = 1, kAdd = 4, kWait = 6, kPing = 13 };

std::string number(std::int64_t value) { return {reinterpret_cast<const char*>(&value), sizeof value}; }
std::string blob(const std::string& bytes) { return number(std::ssize(bytes)) + bytes; }
std::string request(Opcode opcode, const std::string& fields) { return static_cast<char>(opcode) + fields; }

// It blocks, as PyTorch's does, and stays open until the process ends.
class Connection {
 public:
  explicit Connection(int port) : fd_(socket(AF_INET, SOCK_STREAM, 0)) {
    sockaddr_in address{};
    address.sin_family = AF_INET;
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    address.sin_port = htons(port);
    const int on = 1;
    check(setsockopt(fd_, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) == 0 &&
              connect(fd_, reinterpret_cast<sockaddr*>(&address), sizeof address) == 0,
          "the result of connecting (see ulimit -n)");
    send("\x00\xce\xf7\x85\x3c"s + request(kPing, "ping"));
    expect("ping");
  }

  void send(const std::string& bytes) const {
    check(::send(fd_, bytes.data(), bytes.size(), MSG_NOSIGNAL) == std::ssize(bytes),
          "the result of sending");
  }

  void expect(const std::string& reply) const {
    std::string bytes(reply.size(), '\0');
    check(recv(fd_, bytes.data(), bytes.size(), MSG_WAITALL) == std::ssize(bytes) && bytes == reply,
          "a reply");
  }

 private:
  int fd_;
};

// Each sum is the store's: the client adds what it takes to get its one counter there.
class Adder final : public bench::Client {
 public:
  explicit Adder(int port) : connection_(port) {}

  int add(int a, int b) override {
    int sum = 0;
    add_many(a + b, {&sum, 1});
    return sum;
  }

  void add_many(int a, std::span<int> sums) override {
    std::string requests;
    std::string replies;
    for (int i = 0; i < std::ssize(sums); ++i) {
      (requests += add_) += number(a + i - counter_);
      replies += number(sums[i] = counter_ = a + i);
    }
    connection_.send(requests);
    connection_.expect(replies);
  }

  bench::Word put(std::span<const bench::Word> /*argument*/) override {
    throw std::runtime_error("a store takes no arrays");
  }
  std::span<const bench::Word> get(int /*which*/) override {
    throw std::runtime_error("a store takes no arrays");
  }

 private:
  const Connection connection_;
  const std::string add_ = request(kAdd, blob("/counter"));
  int counter_ = 0;
};

// Each connection publishes a record, counts itself in and waits for the last to say that all are there.
void measure_joining(int port) {
  constexpr int kConnections = 10'240;
  const auto start = bench::Clock::now();
  std::vector<Connection> connections;
  for (int rank = 0; rank < kConnections; ++rank) {
    const Connection& connection = connections.emplace_back(port);
    connection.send(request(kSet, blob("/member/" + std::to_string(rank)) + blob(std::string(64, 'r'))));
    connection.send(request(kAdd, blob("/joined") + number(1)));
    connection.expect(number(rank + 1));
    connection.send(request(kWait, number(1) + blob("/complete")));
  }
  connections.back().send(request(kSet, blob("/complete") + blob("")));
  for (const Connection& connection : connections) connection.expect("\0"s);
  bench::report("time", bench::Seconds(bench::Clock::now() - start).count());
}

int port_in(const std::string& text) { return std::stoi(text.substr(text.rfind(':') + 1)); }

void take_seat(bench::Seat& seat, const bench::Cell& cell) {
  std::optional<rollcall::TcpStore> store;
  int port = 0;
  if (cell.variant == "external") {
    const char* variable = std::getenv("STORE_PORT");
    check(variable != nullptr, "STORE_PORT");
    port = port_in(variable);
  } else if (seat.is_server()) {
    port = port_in(
        store.emplace(rollcall::TcpStoreOptions{.endpoint = "127.0.0.1:0", .is_master = true}).endpoint());
  }
  port = seat.exchange_ports(port);
  if (!seat.is_server() && cell.workload == "joining") {
    measure_joining(port);
  } else if (!seat.is_server()) {
    Adder adder(port);
    bench::measure(adder, cell);
  }
  seat.wait_for_everyone();
}

}  // namespace

int main(int argc, char** argv) {
  return bench::run_cell(argc, argv, [](const bench::Cell& cell) {
    rlimit limit{};
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
    bench::run_workers(cell, [&](bench::Seat& seat) { take_seat(seat, cell); });
  });
}
