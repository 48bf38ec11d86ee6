// A worker that calls nobody and counts what it costs all the same. The argument is its store's address.
// It takes a step for each line on standard input: "census LABEL", "barrier" or "shutdown".

#include <linux/tcp.h>
#include <netinet/in.h>
#include <rollcall/rollcall.h>
#include <rollcall/store.h>
#include <sys/socket.h>

#include <filesystem>
#include <iostream>

namespace {

using rollcall::Duration;
namespace fs = std::filesystem;

// Each of these is one request to the server.
class CountingStore final : public rollcall::Store {
 public:
  explicit CountingStore(const char* endpoint) : store_({.endpoint = endpoint}) {}
  int take_count() { return count_.exchange(0); }

 private:
  Store& counted() {
    ++count_;
    return store_;
  }

  void do_set(const Keys& keys, const Values& values) override { counted().multi_set(keys, values); }
  Values do_get(const Keys& keys, Duration timeout, std::stop_token stop) override {
    return counted().multi_get(keys, timeout, stop);
  }
  Keys do_missing(const Keys& keys) override { return counted().missing(keys); }
  std::int64_t do_add(const std::string& key, std::int64_t delta) override {
    return counted().add(key, delta);
  }
  rollcall::CompareSetResult do_compare_set(const std::string& key, const std::string& expected,
                                            const std::string& desired) override {
    return counted().compare_set(key, expected, desired);
  }
  std::int64_t do_delete(const Keys& keys) override { return counted().delete_keys(keys); }
  Keys do_list(const std::string& prefix) override { return counted().list_keys(prefix); }

  rollcall::TcpStore store_;
  std::atomic<int> count_{0};
};

// The kernel's word on this process: its TCP connections, its threads, and the packets that it has sent.
void print_census(const std::string& label) {
  int connections = 0;
  long packets = 0;
  for (const fs::directory_entry& entry : fs::directory_iterator("/proc/self/fd")) {
    const int fd = std::stoi(entry.path().filename());
    tcp_info info{};
    sockaddr_storage peer{};
    socklen_t info_size = sizeof info;
    socklen_t peer_size = sizeof peer;
    if (::getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &info_size) != 0 ||
        ::getpeername(fd, reinterpret_cast<sockaddr*>(&peer), &peer_size) != 0) {
      continue;
    }
    ++connections;
    packets += info.tcpi_data_segs_out - info.tcpi_total_retrans;
  }
  const auto threads = std::distance(fs::directory_iterator("/proc/self/task"), {});
  std::cout << label << ": " << connections << ' ' << threads << ' ' << packets << std::endl;
}

}  // namespace

int main(int, char** argv) {
  const auto store = std::make_shared<CountingStore>(argv[1]);
  rollcall::init_rpc({.store = store});
  std::cout << "join: " << store->take_count() << std::endl;
  for (std::string line; rollcall::is_initialized() && std::getline(std::cin, line);) {
    if (line.starts_with("census")) {
      print_census(line);
      continue;
    }
    line == "barrier" ? rollcall::barrier() : rollcall::shutdown();
    std::cout << line << ": " << store->take_count() << std::endl;
  }
}
