#include "elastic_job.h"

#include <rollcall/store.h>

#include <stdexcept>

namespace rollcall::test {

SeparateStore::SeparateStore() : server_(command({"store", "serve", "--listen", port_.endpoint()})) {
  server_.await("listening on");
}

std::vector<std::string> SeparateStore::keys() const {
  return TcpStore({.endpoint = endpoint()}).list_keys();
}

ElasticJob::ElasticJob(const std::string& master, int founders, const Environment& variables)
    : founders_(founders),
      variables_(Environment{{"ROLLCALL_ELASTIC", "1"}, {"ROLLCALL_MASTER", master}} + variables) {
  std::vector<int> joins;
  for (int rank = 0; rank < founders; ++rank) {
    by_rank_[rank] = &start(founder(rank));
    joins.push_back(by_rank_[rank]->start("join"));
  }
  for (int rank = 0; rank < founders; ++rank) {
    const Answer joined = (*this)[rank].answer(joins[rank]);
    if (!joined.text.ends_with(concat(".0 has rank ", rank))) throw std::runtime_error(joined.log);
  }
}

Environment ElasticJob::founder(int rank) const {
  return {{"ROLLCALL_RANK", concat(rank)}, {"ROLLCALL_WORLD_SIZE", concat(founders_)}};
}

Worker& ElasticJob::start(const Environment& variables) {
  return workers_.emplace_back(Words{built_program("elastic_worker")}, variables_ + variables);
}

Worker& ElasticJob::add(const Environment& variables, const std::string& expected) {
  Worker& worker = start(variables);
  if (const auto joined = says(worker, "join", expected); !joined) throw std::runtime_error(joined.message());
  by_rank_[std::stoi(expected.substr(expected.rfind("rank ") + 5))] = &worker;
  return worker;
}

Worker& ElasticJob::replace(int rank, int incarnation) {
  return add(founder(rank), concat("worker", rank, '.', incarnation, " has rank ", rank, ", late"));
}

void ElasticJob::kill(int rank) {
  Worker* const victim = by_rank_.extract(rank).mapped();
  victim->signal(SIGKILL);
  victim->wait();
  workers_.remove_if([victim](const Worker& worker) { return &worker == victim; });
}

testing::AssertionResult ElasticJob::works_to_the_end() {
  for (const auto& [rank, worker] : by_rank_) {
    for (const auto& callee : by_rank_) {
      if (auto result = worker->ask(concat("call ", callee.first)).is_ok(); !result) return result;
    }
  }
  std::map<int, int> shutdowns;
  for (const auto& [rank, worker] : by_rank_) shutdowns[rank] = worker->start("shutdown");
  for (const auto& [rank, worker] : by_rank_) {
    if (auto result = worker->answer(shutdowns[rank]).is_ok(); !result) return result << "on rank " << rank;
    worker->tell("0 return");
    if (auto result = ends_with(*worker, 0); !result) return result;
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult says(Worker& worker, const std::string& command, const std::string& expected) {
  const Answer answer = worker.ask(command);
  if (answer.code == "ok" && answer.text == expected) return testing::AssertionSuccess();
  return testing::AssertionFailure() << command << " gave " << answer.code << " '" << answer.text
                                     << "', not '" << expected << "', in:\n"
                                     << answer.log;
}

void await_answer(Worker& worker, const std::string& command, const std::string& expected) {
  await_condition(concat(command, " to give ", expected),
                  [&] { return worker.ask(command).text == expected; });
}

void expect_a_job_to_outlive_its_leaders(const std::string& master) {
  ElasticJob job(master, 3);
  ASSERT_TRUE(says(job[2], "call 0", "worker2.0 reached worker0.0"));
  job.kill(0);
  ASSERT_TRUE(says(job[2], "call 1", "worker2.0 reached worker1.0"));
  ASSERT_TRUE(job[2].ask("call 0").blames(0));
  job.replace(0, 1);
  ASSERT_TRUE(says(job[2], "wait 0", "worker0.1"));
  ASSERT_TRUE(says(job[2], "call 0", "worker2.0 reached worker0.1"));

  const int leader = std::stoi(job[0].ask("leader").text);
  ASSERT_NE(leader, 0);
  ASSERT_TRUE(says(job[leader], "leave"));
  job.kill(leader);
  ASSERT_TRUE(job[0].ask(concat("call ", leader)).is("worker_lost", {"has left"}));
  job.replace(leader, 1);
  job.add({}, "worker3.0 has rank 3, late");
  ASSERT_TRUE(job.works_to_the_end());
}

}  // namespace rollcall::test
