// A bare TCP socket with no framework at all: variant=blocking sleeps in the kernel, variant=polled spins.

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>

#include "harness.h"

namespace bench {
namespace {

struct Request {
  enum : int { add, put, get } operation;
  int a;
  int b;
};

class Stream {
 public:
  Stream(int fd, const Cell& cell) : fd_(fd), flags_(cell.variant == "polled" ? MSG_DONTWAIT : MSG_WAITALL) {
    const int on = 1;
    check(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) == 0, "the connection");
    // Where BBR is the default, its pacing would hold results to half the speed of arguments.
    check(setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, "reno", 4) == 0, "the congestion control");
  }
  Stream(const Stream&) = delete;
  ~Stream() { close(fd_); }

  void write(const void* data, std::size_t size, int flags = 0) const {
    check(send(fd_, data, size, flags) == static_cast<ssize_t>(size), "send's result");
  }

  // Returns false at the end of the stream.
  bool read(void* data, std::size_t size) const {
    for (std::size_t done = 0; done < size;) {
      const ssize_t count = recv(fd_, static_cast<char*>(data) + done, size - done, flags_);
      if (count == 0) return false;
      check(count > 0 || errno == EAGAIN, "recv's result");
      if (count > 0) done += count;
    }
    return true;
  }

 private:
  int fd_;
  int flags_;
};

// Memory to receive into, half a page further on than a vector's. The kernel's buffers and a large vector
// both start near a page's start, and on AMD's processors such a copy is three times as slow.
class ReceiveBuffer {
 public:
  explicit ReceiveBuffer(const Cell& cell) : storage_(cell.words() + kSkew) {}
  std::span<Word> words() { return std::span(storage_).subspan(kSkew); }

 private:
  static constexpr std::size_t kSkew = 2048 / sizeof(Word);
  std::vector<Word> storage_;
};

void serve(const Stream& stream, const Cell& cell) {
  ReceiveBuffer buffer(cell);
  const std::span<Word> argument = buffer.words();
  for (Request request{}; stream.read(&request, sizeof request);) {
    if (request.operation == Request::get) {
      stream.write(result_array(cell, request.a).data(), cell.bytes);
      continue;
    }
    if (request.operation == Request::put) stream.read(argument.data(), cell.bytes);
    const Word answer = request.operation == Request::put ? checksum(argument) : request.a + request.b;
    stream.write(&answer, sizeof answer);
  }
}

class SocketClient : public Client {
 public:
  SocketClient(int port, const Cell& cell) : stream_(connect_to(port), cell), buffer_(cell) {}

  int add(int a, int b) override {
    send_request({Request::add, a, b});
    return static_cast<int>(read_answer());
  }

  Word put(std::span<const Word> argument) override {
    send_request({Request::put, 0, 0}, MSG_MORE);
    stream_.write(argument.data(), argument.size_bytes());
    return read_answer();
  }

  std::span<const Word> get(int which) override {
    send_request({Request::get, which, 0});
    check(stream_.read(result_.data(), result_.size() * sizeof(Word)), "a result's length");
    return result_;
  }

 private:
  static int connect_to(int port) {
    const int fd = socket(AF_INET, SOCK_STREAM, 0);
    const sockaddr_in address{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {}};
    check(connect(fd, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0, "connect's result");
    return fd;
  }

  void send_request(Request request, int flags = 0) { stream_.write(&request, sizeof request, flags); }

  Word read_answer() {
    Word answer = 0;
    check(stream_.read(&answer, sizeof answer), "an answer's length");
    return answer;
  }

  Stream stream_;
  ReceiveBuffer buffer_;
  const std::span<Word> result_ = buffer_.words();
};

void run(const Cell& cell) {
  run_workers(cell, [&](Seat& seat) {
    if (seat.is_server()) {
      const LoopbackSocket listener;
      check(listen(listener.fd, 1) == 0, "listen's result");
      seat.exchange_ports(listener.port);
      serve(Stream(accept(listener.fd, nullptr, nullptr), cell), cell);
    } else {
      SocketClient client(seat.exchange_ports(), cell);
      measure(client, cell, [&] { seat.wait_for_clients(); });
    }
  });
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) { return bench::run_cell(argc, argv, bench::run); }
