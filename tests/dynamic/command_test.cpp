// `rollcall call` and `rollcall functions`, on a running job.
#include "support/command.h"

namespace rollcall::test {
namespace {

class CallCommand : public testing::Test {
 protected:
  CallCommand() { job_.await("ready"); }

  Process ask(Words words) {
    words.insert(words.begin() + 1, {"--master", master_});
    return Process(command(words));
  }

 private:
  Process job_{command({"run", "-n", "1", "--", built_program("sample_worker"), "stay"})};
  const std::string master_ = job_.await("rollcall status --master ");
};

TEST_F(CallCommand, ListsFunctionsAndMethods) {
  EXPECT_TRUE(ends_with(
      ask({"functions", "worker0"}), 0,
      {"add (i32,i32)->i32\n", "count (i32)->stream<str>\n", "rollcall.object.Tally.increase (i32)->i32\n"}));
}

TEST_F(CallCommand, TakesAndPrintsJson) {
  EXPECT_TRUE(ends_with(ask({"call", "worker0", "add", "2", "-7"}), 0, {"-5\n"}));
  EXPECT_TRUE(ends_with(ask({"call", "0", "sum", "[1, 2.5]"}), 0, {"3.5\n"}));
  const std::string tensor = R"({"dtype":"i16","shape":[1,2],"data":[3,-4]})";
  EXPECT_TRUE(ends_with(ask({"call", "0", "echo_tensor", tensor}), 0, {tensor}));
  const std::string containers =
      R"(["text",[1,255],[0.5],[],[[1],[]],[{"x":1,"y":2.0}],{"k":null},"v",{"label":"a","children":[]}])";
  EXPECT_TRUE(ends_with(ask({"call", "0", "echo_containers", containers}), 0, {containers}));
  Process large = ask({"call", "0", "letters", "2500000"});
  EXPECT_EQ(large.wait(), 0);
  EXPECT_EQ(large.output().size(), 2'500'003U);
}

TEST_F(CallCommand, SaysWhatIsWrong) {
  EXPECT_TRUE(ends_with(ask({"call", "nobody", "add"}), 1, {"no worker has joined as 'nobody'"}));
  EXPECT_TRUE(ends_with(ask({"call", "0", "absent"}), 1, {"has no function 'absent'"}));
  EXPECT_TRUE(ends_with(ask({"call", "0", "add", "1", "two"}), 2, {"argument 2 is not JSON"}));
  EXPECT_TRUE(ends_with(ask({"call", "0", "add", "1", "\"2\""}), 2,
                        {"argument 2 of 'add': a string does not fit i32"}));
  EXPECT_TRUE(ends_with(ask({"call", "0", "echo_tensor", R"({"dtype":"f32","shape":[3],"data":[1]})"}), 2,
                        {"needs 12 bytes"}));
  EXPECT_TRUE(ends_with(ask({"call", "0", "refuse"}), 1, {"'refuse' on worker 'worker0'", "not today"}));
  EXPECT_TRUE(
      ends_with(ask({"call", "0", "count", "3"}), 2, {"only the job's own workers can read a stream"}));
  EXPECT_TRUE(ends_with(ask({"call", "0", "never", "--timeout", "1s"}), 1, {"failed"}));
}

TEST(MultiProg, GivesEachProgramItsRanks) {
  for (Words words : {Words{"run"}, Words{"run", "--elastic"}}) {
    words.insert(words.end(),
                 {"--multi-prog", "-n", "1", "--", "sh", "-c", "echo server $RANK of $WORLD_SIZE", ":", "-n",
                  "2", "--", "sh", "-c", "echo trainer $RANK"});
    EXPECT_TRUE(ends_with(Process(command(words)), 0, {"server 0 of 3", "trainer 1", "trainer 2"}));
  }
  EXPECT_TRUE(ends_with(Process(command({"run", "--multi-prog", "-n", "1", "--", "true", ":", "true"})), 2,
                        {"-n N -- PROGRAM"}));
}

TEST(MultiProg, LeavesAColonAloneUnlessItIsAskedFor) {
  EXPECT_TRUE(ends_with(Process(command({"run", "-n", "1", "--", "echo", ":", "-n", "2", "--", "true"})), 0,
                        {"[0] : -n 2 -- true\n"}));
}

}  // namespace
}  // namespace rollcall::test
