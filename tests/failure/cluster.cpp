#include "cluster.h"

#include <poll.h>
#include <rollcall/store.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <stdexcept>

#include "net/socket.h"

namespace rollcall::test {

using testing::AssertionFailure;
using testing::AssertionResult;
using testing::AssertionSuccess;

Environment operator+(Environment first, const Environment& second) {
  for (const auto& [name, value] : second) first[name] = value;
  return first;
}

AssertionResult Stopwatch::is_within(Duration limit) const {
  const Duration taken = Clock::now() - start_;
  if (taken <= limit + (kSanitized ? 4s : 0s)) return AssertionSuccess();
  return AssertionFailure() << concat("it took ", taken, ", more than ", limit);
}

void await_condition(const std::string& what, const std::function<bool()>& holds) {
  for (const auto deadline = detail::deadline_after(kPatience); !holds(); std::this_thread::sleep_for(5ms)) {
    if (Clock::now() > deadline) throw std::runtime_error("waited in vain for " + what);
  }
}

AssertionResult Answer::is(const std::string& expected_code, const Words& words) const {
  if (code != expected_code) return AssertionFailure() << "got " << code << ": " << text << "\nin:\n" << log;
  for (const std::string& word : words) {
    if (text.find(word) == std::string::npos)
      return AssertionFailure() << '"' << word << "\" is not in: " << text;
  }
  return AssertionSuccess();
}

AssertionResult Answer::blames(int rank) const {
  if (worker == concat("worker", rank)) return is("worker_lost", {concat("'worker", rank, '\'')});
  return AssertionFailure() << "got " << code << " of '" << worker << "': " << text << "\nin:\n" << log;
}

int Worker::send(const char* prefix, const std::string& command) {
  tell(concat(prefix, ++last_id_, ' ', command));
  return last_id_;
}

Answer Worker::answer(int id) {
  const std::string line = await(concat('#', id, ' '));
  const std::size_t first = line.find('|');
  const std::size_t second = line.find('|', first + 1);
  return {line.substr(0, first), line.substr(first + 1, second - first - 1), line.substr(second + 1),
          output()};
}

int Worker::count(const std::string& text) const {
  const std::string all = output();
  int found = 0;
  for (std::size_t at = all.find(text); at != std::string::npos; at = all.find(text, at + 1)) ++found;
  return found;
}

long Worker::status(const std::string& field) const {
  std::ifstream file(concat("/proc/", pid(), "/status"));
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(field + ':')) return std::stol(line.substr(field.size() + 1));
  }
  throw std::runtime_error(concat("process ", pid(), " has no ", field));
}

Duration Worker::cpu_time() const {
  clockid_t clock{};
  timespec time{};
  if (::clock_getcpuclockid(pid(), &clock) != 0 || ::clock_gettime(clock, &time) != 0) {
    throw detail::SystemError("cannot read a worker's CPU time");
  }
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

void Worker::freeze() const {
  signal(SIGSTOP);
  siginfo_t info{};
  ::waitid(P_PID, static_cast<id_t>(pid()), &info, WSTOPPED);
}

Cluster::Cluster(int size, const Environment& variables, StoreHost host) : size_(size) {
  const bool is_separate = host == StoreHost::separate;
  variables_ = Environment{{"ROLLCALL_WORLD_SIZE", concat(size)},
                           {"ROLLCALL_MASTER",
                            concat("tcp://", port_.endpoint(), is_separate ? "?hosted=true" : "")}} +
               variables;
  if (!is_separate) return;
  store_ = std::make_unique<Process>(command({"store", "serve", "--listen", port_.endpoint()}), variables);
  store_->await("listening on");
}

Cluster::Cluster(const Network& network, int size, const Environment& variables)
    : Cluster(size, Environment{{"ROLLCALL_MASTER", Network::address(0) + ":29500"}} + variables) {
  network_ = &network;
}

Worker& Cluster::add(int rank, const Environment& variables) {
  const Words program{built_program("scripted_worker")};
  Worker& worker = *workers_.emplace_back(
      std::make_unique<Worker>(network_ != nullptr ? network_->on(rank, program) : program,
                               variables_ + Environment{{"ROLLCALL_RANK", concat(rank)}} + variables));
  by_rank_.emplace(rank, &worker);
  worker.ask("nothing");
  return worker;
}

void Cluster::join() {
  for (const int rank : ranks_but()) {
    if (!by_rank_.contains(rank)) add(rank);
  }
  for (const auto& [rank, id] : start(ranks_but(), "join")) {
    const Answer joined = (*this)[rank].answer(id);
    if (!joined.is_ok()) throw std::runtime_error(joined.log);
    ports_[rank] = std::stoi(joined.text);
  }
}

std::map<int, int> Cluster::start(const std::vector<int>& ranks, const std::string& command) {
  std::map<int, int> ids;
  for (const int rank : ranks) ids[rank] = (*this)[rank].start(command);
  return ids;
}

AssertionResult Cluster::all_do(const std::string& command) {
  for (const auto& [rank, id] : start(ranks_but(), command)) {
    if (AssertionResult result = (*this)[rank].answer(id).is_ok(); !result) {
      return result << "\nfor " << command << " on rank " << rank;
    }
  }
  return AssertionSuccess();
}

AssertionResult Cluster::works_to_the_end() {
  for (const int rank : ranks_but()) {
    if (AssertionResult result = all_do(concat("call ", rank)); !result) return result;
  }
  if (AssertionResult result = all_do("shutdown"); !result) return result;
  for (const int rank : ranks_but()) {
    (*this)[rank].tell("0 return");
    if (AssertionResult result = ends_with((*this)[rank], 0); !result) return result;
  }
  return AssertionSuccess();
}

std::vector<std::string> Cluster::keys() const {
  return TcpStore({.endpoint = port_.endpoint()}).list_keys();
}

void Cluster::await_key(const std::string& ending) const {
  TcpStore store({.endpoint = port_.endpoint(), .connect_timeout = kPatience});
  await_condition(ending, [&] {
    return std::ranges::any_of(store.list_keys(),
                               [&](const std::string& key) { return key.ends_with(ending); });
  });
}

void Cluster::clear() {
  by_rank_.clear();
  workers_.clear();
}

std::vector<int> Cluster::ranks_but(int left_out) const {
  std::vector<int> ranks;
  for (int rank = 0; rank < size_; ++rank) {
    if (rank != left_out) ranks.push_back(rank);
  }
  return ranks;
}

detail::Fd connect_to(int port) {
  const detail::Address address = detail::resolve({"127.0.0.1", port}).front();
  detail::Fd connection = detail::start_connect(address);
  detail::wait_until_ready(connection.get(), POLLOUT, detail::deadline_after(kPatience));
  detail::finish_connect(connection.get(), address);
  return connection;
}

bool is_hung_up_on(const detail::Fd& connection, Duration limit) {
  std::array<char, 4096> ignored{};
  for (const auto deadline = detail::deadline_after(limit);
       detail::wait_until_ready(connection.get(), POLLIN, deadline);) {
    if (::recv(connection.get(), ignored.data(), ignored.size(), 0) <= 0) return true;
  }
  return false;
}

}  // namespace rollcall::test
