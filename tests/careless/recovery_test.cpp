// What a program can do about a failure or a deadline, and what it can find out.
#include <complex>
#include <deque>
#include <filesystem>
#include <list>

#include "careless/fixtures.h"
#include "support/command.h"

struct WithACache {
  int sent = 0;
  int cached = 0;
};
ROLLCALL_SOME_FIELDS(WithACache, sent)

struct Shard {
  std::filesystem::path file;
  std::chrono::system_clock::time_point saved;
  std::list<std::complex<float>> roots;
  bool operator==(const Shard&) const = default;
};
ROLLCALL_FIELDS(Shard, file, saved, roots)

struct Sundial {
  bool has_deadline() const { return rollcall::this_call().deadline().has_value(); }
};
ROLLCALL_REGISTER_CLASS(Sundial, Sundial(), has_deadline);

namespace rollcall::test {
namespace {

template <class T>
Future<T> failed_with(const auto& exception) {
  const Promise<T> promise;
  promise.set_exception(std::make_exception_ptr(exception));
  return promise.future();
}

TEST(Recover, RunsOnlyOnAFailureOfItsType) {
  const Future<int> late = failed_with<int>(Error(ErrorCode::timeout, "late"));
  const Future<int> broken = failed_with<int>(std::logic_error("broken"));
  const auto code_of = [](const Error& error) { return static_cast<int>(error.code()); };
  const Future<int> recovered = late.recover(code_of);
  EXPECT_EQ(recovered.wait(), 6);
  EXPECT_EQ(recovered.recover([](const Error&) { return -1; }).get(), 6);
  EXPECT_EQ(late.recover([&](const auto& error) { return error.worker().empty() ? recovered : late; }).get(),
            6);
  EXPECT_THROW(broken.recover(code_of).get(), std::logic_error);
  EXPECT_EQ(broken.recover([](const std::exception& error) { return int{*error.what()}; }).get(), 'b');
  EXPECT_EQ(broken.recover([](const std::exception_ptr&) { return 3; }).get(), 3);
  EXPECT_ERROR(late.recover([](const Error&) -> int { throw Error(ErrorCode::too_large, ""); }).get(),
               too_large);
  EXPECT_NO_THROW(failed_with<void>(Error(ErrorCode::timeout, "")).recover([](const Error&) {}).get());
}

TEST(Ignore, KeepsAFailureOutOfTheLogAndTheFigures) {
  const CapturedLog log;
  LocalJob job(1);
  job.join();
  job[0].rpc_async(0, kAct).ignore();
  job[0].rpc_async(0, kAct).recover([](const Error&) {}).get();
  job[0].rpc_async(0, kAsk);
  EXPECT_TRUE(log.shows({"'ask'"}));
  EXPECT_EQ(job[0].stats().unobserved_failures, 1U);
  job.shutdown();
  EXPECT_EQ(log.count({}), 1);
}

using Causes = OverATransport;
INSTANTIATE_TEST_SUITE_P(Over, Causes, every_transport(), name_of_transport);

TEST_P(Causes, LeadToTheFailureThatEscapedEachHandler) {
  LocalJob& job = start(2);
  constexpr Function<void(int)> kDescend{"descend"};
  job.each([&](Agent& agent) {
    agent.serve(kDescend, [&](int depth) {
      if (depth < 0) throw std::runtime_error("not the library's");
      return depth == 0 ? rpc_async(0, kAct) : rpc_async(1 - rank(), kDescend, depth - 1);
    });
  });
  const auto chain_of = [&](int depth) {
    std::vector<std::string> chain;
    job[0]
        .rpc_async(1, kDescend, depth)
        .recover([&](const Error& error) {
          for (const Error* link = &error; link != nullptr; link = link->cause()) {
            chain.push_back(std::string(to_string(link->code())) + ' ' + link->function() + ' ' +
                            link->worker());
          }
        })
        .get();
    return chain;
  };
  EXPECT_THAT(chain_of(1),
              testing::ElementsAre("remote_exception descend worker1", "remote_exception descend worker0",
                                   "unknown_function act worker0"));
  EXPECT_EQ(chain_of(-1).size(), 1U);
  EXPECT_EQ(chain_of(50).size(), 9U);
}

TEST(Detached, CallsDoNotInheritTheHandlersDeadline) {
  LocalJob job(2);
  constexpr Function<bool()> kHasDeadline{"has_deadline"};
  constexpr Function<std::vector<bool>()> kForward{"forward"};
  job[1].serve(kHasDeadline, [] { return this_call().deadline().has_value(); });
  job[0].serve(kForward, [&] {
    const RRef<Sundial> clock = remote<Sundial>(1);
    return std::vector{rpc_sync(1, kHasDeadline), rpc_sync(to(1).detached(), kHasDeadline),
                       rpc_sync(to(1).detached().timeout(1h), kHasDeadline),
                       clock.rpc_sync(&Sundial::has_deadline),
                       clock.detached().rpc_sync(&Sundial::has_deadline)};
  });
  job.join();
  EXPECT_EQ(job[1].rpc_sync(to(0).timeout(1min), kForward), (std::vector{true, false, true, true, false}));
}

TEST(Waits, ShowInTheFiguresAndInTheStatusCommand) {
  LocalJob job(2, [](Options& options) {
    options.handler_threads = 1;
    options.max_queued_bytes = 1;
  });
  Event release;
  job[0].serve(kAct, [&] { release.wait(); });
  job.join();
  std::vector<std::jthread> callers(5);
  for (std::jthread& caller : callers) caller = std::jthread([&] { job[1].rpc_sync(0, kAct); });
  const auto threads_in = [&](const std::string& kind) {
    const std::vector<Stats::Wait> waits = job[1].stats().waits;
    const auto wait = std::ranges::find(waits, kind, &Stats::Wait::kind);
    return wait != waits.end() && wait->peer == 0 && wait->age > 0s ? wait->threads : 0;
  };
  // One call runs, one is queued, and the rest have no credit.
  EXPECT_TRUE(comes_true([&] { return threads_in("call") == 2 && threads_in("credit") == 3; }));
  EXPECT_EQ(std::ranges::count(job[1].stats().oldest_calls, CallInFlight::Stage::held, &CallInFlight::stage),
            3);
  const auto status = [&](const char* format) {
    return Process(command({"status", "--timeout", "30", "--master", job.master(), format}));
  };
  EXPECT_TRUE(
      ends_with(status("--all"), 0,
                {"Blocked threads", "3        for 'worker0' (rank 0) to have room for 'act'", " held "}));
  EXPECT_TRUE(
      ends_with(status("--json"), 0, {R"("kind":"credit")", R"("threads":3)", R"("unobserved_failures":0)"}));
  EXPECT_TRUE(ends_with(
      status("--prometheus"), 0,
      {R"(rollcall_blocked_threads{rank="1",worker="worker1"} 5)", "rollcall_unobserved_failures_total"}));
  release.set();
  callers.clear();
  EXPECT_TRUE(job[1].stats().waits.empty());
}

TEST(Types, OfTheStandardLibraryTravelAndFieldsMayBeLeftOutOnPurpose) {
  const CapturedLog log;
  LocalJob job(1);
  job[0].serve(Function<std::vector<double>(char, std::vector<double>)>("same"),
               [](char, std::vector<double> values) { return values; });
  job.join();
  const std::deque<Shard> shards{{"/data/a b", std::chrono::system_clock::now(), {{1, 2}, {3, 4}}}, {}};
  EXPECT_EQ(job[0].all_gather(shards).at(0), shards);
  constexpr Function<std::list<double>(char, std::deque<double>)> kSameAsOthers{"same"};
  EXPECT_EQ(job[0].rpc_sync(0, kSameAsOthers, 'x', {1, 2}), (std::list<double>{1, 2}));
  EXPECT_EQ(job[0].all_gather(WithACache{1, 2}).at(0).cached, 0);
  EXPECT_EQ(log.count({}), 0);
}

}  // namespace
}  // namespace rollcall::test
