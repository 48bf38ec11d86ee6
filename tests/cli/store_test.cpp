#include <csignal>

#include "support/command.h"

namespace rollcall::test {
namespace {

std::string printed_by(const Words& arguments, const Environment& variables = {}) {
  Process process(command(arguments), variables);
  EXPECT_TRUE(ends_with(process, 0));
  return process.output();
}

TEST(StoreCommand, ServesSetsGetsAndLists) {
  Process server(command({"store", "serve", "--listen", "127.0.0.1:0"}));
  const std::string master = server.await("listening on ");
  Process waiter(command({"store", "get", "--master", master, "--timeout", "30", "a/key"}));
  EXPECT_EQ(printed_by({"store", "set", "--master", master, "a/key", "[two, words]"}), "");
  EXPECT_TRUE(ends_with(waiter, 0));
  EXPECT_EQ(waiter.output(), "[two, words]\n");

  const Environment there{{"ROLLCALL_MASTER", "tcp://" + master}};
  printed_by({"store", "set", "b\n", "-5"}, there);
  printed_by({"store", "set", "empty", ""}, there);
  EXPECT_TRUE(ends_with(
      Process({"sh", "-c", "printf 'x\\0y' | \"$0\" store set piped", built_program("rollcall")}, there), 0));
  EXPECT_EQ(printed_by({"store", "get", "b\n"}, there), "-5\n");
  EXPECT_EQ(printed_by({"store", "get", "empty"}, there), "\n");
  EXPECT_EQ(printed_by({"store", "get", "--raw", "piped"}, there), std::string("x\0y", 3));
  EXPECT_EQ(printed_by({"store", "list"}, there), "a/key\nb\\x0a\nempty\npiped\n");
  EXPECT_EQ(printed_by({"store", "list", "e"}, there), "empty\n");
  EXPECT_EQ(printed_by({"store", "list", "--master", master + "?run_id=a"}), "key\n");
  EXPECT_TRUE(
      ends_with(Process(command({"store", "get", "--timeout", "300ms", "absent"}), there), 1, {"'absent'"}));

  server.signal(SIGTERM);
  EXPECT_TRUE(ends_with(server, 0));
}

TEST(StoreCommand, NeedsTheServersToken) {
  const Environment secret{{"ROLLCALL_TOKEN", "secret"}};
  Process server(command({"store", "serve", "--listen", "127.0.0.1:0"}), secret);
  const std::string master = server.await("listening on ");
  EXPECT_EQ(printed_by({"store", "list", "--master", master}, secret), "");
  EXPECT_TRUE(ends_with(Process(command({"store", "list", "--master", master})), 1, {"token"}));
  EXPECT_TRUE(ends_with(Process(command({"store", "serve", "--listen", master})), 1, {"port is taken"}));
}

TEST(StoreCommand, ExplainsMistakes) {
  const ReservedPort nobody;
  EXPECT_TRUE(ends_with(Process(command({"store", "list"})), 2, {"--master"}));
  EXPECT_TRUE(ends_with(Process(command({"store", "list", "--master", "host"})), 2, {"--master='host'"}));
  EXPECT_TRUE(
      ends_with(Process(command({"store", "list", "--timeout", "0.1", "--master", nobody.endpoint()})), 1,
                {nobody.endpoint()}));
  EXPECT_TRUE(ends_with(Process(command({"stroe"})), 2, {"stroe"}));
  EXPECT_TRUE(ends_with(Process(command({})), 2, {"run", "store"}));
}

}  // namespace
}  // namespace rollcall::test
