// A worker that follows a script: argument R is the steps of rank R, and the last stands for the rest.
//
//   barrier   shutdown   pause (until a line comes on standard input)   hang   fail (on the first attempt)
//   add:R (100 calls, one of which fails)   block:R (a call that never ends)   relay:R (has R block on R + 1)
//   all_reduce   regroup   leave   await:R (in wait_for_worker)
//   read:R (a stream that stalls after three items)   flood:R (20,000 calls)   post:R (relay, unawaited)
//   queue:R (50 calls to an object there, of which the fourth never ends)
//   gather:R (has R enter a collective)   bounce:R (an object here and one there call each other)

#include <rollcall/rollcall.h>
#include <rollcall/stream.h>
#include <unistd.h>

#include <array>
#include <iostream>
#include <sstream>
#include <thread>
#include <vector>

namespace {

constexpr rollcall::Function<int(int)> kAdd{"add \"one\"\\\n"};
constexpr rollcall::Function<void()> kBlock{"block"};
constexpr rollcall::Function<void()> kRelay{"relay"};
constexpr rollcall::Function<void()> kGather{"gather"};
constexpr rollcall::Function<rollcall::Stream<int>()> kEpisodes{"episodes"};

[[noreturn]] void hang() {
  for (;;) ::pause();
}

class Slow {
 public:
  void work() {
    if (++calls_ == 4) hang();
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }

  // The call that comes back waits for the turn that this one holds.
  void bounce(const rollcall::RRef<Slow>& self, const rollcall::RRef<Slow>& other) {
    other.rpc_sync(&Slow::bounce, other, self);
  }

 private:
  int calls_ = 0;
};

}  // namespace

ROLLCALL_REGISTER_CLASS(Slow, Slow(), work, bounce);

namespace {

void queue_calls(int rank) {
  const auto object = rollcall::remote<Slow>(rank);
  std::vector<rollcall::Future<void>> calls(50);
  for (auto& call : calls) call = object.rpc_async(&Slow::work);
  rollcall::wait_all(calls);
}

void bounce_between_objects(int rank) {
  const auto here = rollcall::remote<Slow>(rollcall::rank());
  here.rpc_sync(&Slow::bounce, here, rollcall::remote<Slow>(rank));
}

void take_step(const std::string& step) {
  const auto peer = [&] { return std::stoi(step.substr(step.find(':') + 1)); };
  if (step == "barrier") rollcall::barrier();
  if (step == "shutdown") rollcall::shutdown({.allow_lost = true});
  if (std::array numbers{1, 2}; step == "all_reduce") rollcall::all_reduce(std::span<int>(numbers));
  if (step == "regroup") rollcall::regroup("all");
  if (step == "leave") rollcall::leave();
  if (step.starts_with("await:")) rollcall::wait_for_worker(peer());
  if (step == "pause") std::cin.ignore(100, '\n');
  if (step == "hang") hang();
  if (step == "fail" && rollcall::launch_info().attempt == 0) ::_exit(1);
  if (step.starts_with("block:")) rollcall::rpc_sync(peer(), kBlock);
  if (step.starts_with("relay:")) rollcall::rpc_sync(peer(), kRelay);
  if (step.starts_with("post:")) rollcall::rpc_async(peer(), kRelay);
  if (step.starts_with("gather:")) rollcall::rpc_sync(peer(), kGather);
  if (step.starts_with("bounce:")) bounce_between_objects(peer());
  if (step.starts_with("queue:")) queue_calls(peer());
  for (int i = 0; step.starts_with("flood:") && i < 20'000; ++i) rollcall::rpc_sync(peer(), kAdd, 0);
  if (step.starts_with("read:")) {
    for (const int item : rollcall::rpc_sync(peer(), kEpisodes)) std::cout << item << std::endl;
  }
  for (int i = 0; step.starts_with("add:") && i < 100; ++i) {
    rollcall::rpc_async(peer(), kAdd, i).wait_for(std::chrono::minutes(1));
  }
}

}  // namespace

int main(int argc, char** argv) {
  try {
    rollcall::serve(kAdd, [](int number) { return number != 7 ? number + 1 : throw std::range_error("7"); });
    rollcall::serve(kGather, [] { take_step("all_reduce"); });
    rollcall::serve(kBlock, [] {
      std::cout << "blocking" << std::endl;
      hang();
    });
    rollcall::serve(kRelay, [] { rollcall::rpc_sync(rollcall::rank() + 1, kBlock); });
    rollcall::serve(kEpisodes, []() -> rollcall::Stream<int> {
      for (int item = 0; item < 3; ++item) co_yield item;
      hang();
    });
    rollcall::init_rpc();
    const rollcall::WorkerInfo self = rollcall::get_current_worker_info();
    std::cout << "attempt " << rollcall::launch_info().attempt << ": " << self.name << " is at " << self.ip
              << ':' << self.port << std::endl;
    std::istringstream steps(argv[std::min(self.rank + 1, argc - 1)]);
    for (std::string step; steps >> step;) take_step(step);
  } catch (const rollcall::Error& error) {
    std::cout << error.what() << std::endl;
    hang();
  }
}
