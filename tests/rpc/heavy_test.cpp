// Tests that need much memory or time, or the compiler, and that sanitizers would add nothing to.
#include <fstream>

#include "scenario.h"

namespace rollcall::test {
namespace {

TEST(Size, AnArgumentAndAResultOf256MiBArriveWhole) {
  for (const char* transport : {"shm", "tcp", "capnp"})
    Scenario::run("256MiB", 2, {{"ROLLCALL_TRANSPORT", transport}});
}

TEST(Size, AnArgumentOf2GiBAndOneByteArrivesWhole) {
  for (const char* transport : {"tcp", "shm"}) Scenario::run("2GiB", 2, {{"ROLLCALL_TRANSPORT", transport}});
}

TEST(Leaks, AMillionCallsOfEveryKindLeaveMemoryAndDescriptorsFlat) { Scenario::run("million", 2, {}); }

TEST(Leaks, NorDoTheOtherTransportsGrow) {
  for (const char* transport : {"tcp", "capnp"})
    Scenario::run("many", 2, {{"ROLLCALL_TRANSPORT", transport}});
}

TEST(CompileErrors, AreShortAndSayWhatToDo) {
  const TemporaryFolder folder;
  const std::string file = folder.path() / "wrong.cpp";
  std::ofstream(file) << R"(
    #include <rollcall/rollcall.h>
    #include <rollcall/stream.h>
    struct Opaque {};
    void takes(std::vector<Opaque>) {}
    void changes(int&) {}
    std::optional<std::string_view> views() { return {}; }
    ROLLCALL_REGISTER(takes);
    ROLLCALL_REGISTER(changes);
    ROLLCALL_REGISTER(views);
    void call() { rollcall::rpc_sync(0, rollcall::Function<Opaque()>("gives")); }

    struct Socket {};
    struct Inner { int port; std::optional<Socket> socket; };
    struct Outer { std::string name; Inner inner; };
    ROLLCALL_FIELDS(Inner, port, socket)
    ROLLCALL_FIELDS(Outer, name, inner)
    void takes_deep(int, const Outer&) {}
    ROLLCALL_REGISTER(takes_deep);
    int call_a_lambda() { return rollcall::rpc_async(0, [](int value) { return value; }, 1).get(); }
    ROLLCALL_REGISTER_AS("lambda", [] {});
    void serve() { rollcall::serve(rollcall::Function<int()>("text"), [] { return std::string(); }); }
    void takes_a_stream(rollcall::Stream<int>) {}
    std::vector<rollcall::Stream<int>> streams() { return {}; }
    ROLLCALL_REGISTER(takes_a_stream);
    ROLLCALL_REGISTER(streams);
  )";
  Process compiler({ROLLCALL_COMPILER, "-std=c++20", "-fsyntax-only", "-I", ROLLCALL_INCLUDE_FOLDER, file});
  EXPECT_TRUE(ends_with(compiler, 1,
                        {"unsupported parameter type", "a non-const reference parameter",
                         "a view cannot be a result", "unsupported result type", "TypeWithoutCodec = Socket",
                         "a lambda cannot be called", "a lambda cannot be registered",
                         "the handler returns neither", "but not an argument", "must be the whole result"}));
  const std::string report = compiler.output();
  int errors = 0;
  for (std::size_t at = report.find("error:"); at != std::string::npos; at = report.find("error:", at + 1))
    ++errors;
  EXPECT_EQ(errors, 10) << report;
}

}  // namespace
}  // namespace rollcall::test
