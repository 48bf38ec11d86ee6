#include <algorithm>
#include <charconv>
#include <iterator>
#include <map>
#include <set>

#include "cli/status/view.h"
#include "membership/keys.h"
#include "membership/records.h"
#include "rendezvous/plan.h"
#include "rendezvous/url.h"
#include "rpc/control/stored_job.h"

namespace rollcall::detail {
namespace {

std::optional<int> whole_number(std::string_view text) {
  int number = -1;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return end == text.data() + text.size() && number >= 0 ? std::optional(number) : std::nullopt;
}

// A run's keys move to a new prefix with each restart, so the whole store is needed to find them.
Setting without_run_id(const Setting& url) {
  const std::size_t mark = url.value.find('?');
  if (mark == std::string::npos) return url;
  Setting rest{url.name, url.value.substr(0, mark + 1)};
  for (const std::string_view pair : split(std::string_view(url.value).substr(mark + 1), '&')) {
    if (to_lower(trim(pair.substr(0, pair.find('=')))) != "run_id") rest.value += concat(pair, '&');
  }
  return rest;
}

bool is_announcement(const std::string& key) {
  return concat('/', key).ends_with(concat('/', JobKeys::kMaster));
}

// A job that has ended leaves its announcement behind, marked as ended.
Store::Keys without_ended_jobs(Store& store, Store::Keys keys) {
  Store::Keys announcements;
  std::ranges::copy_if(keys, std::back_inserter(announcements), is_announcement);
  const Store::Values records = store.multi_get(announcements);
  std::set<std::string> ended;
  for (std::size_t i = 0; i < records.size(); ++i) {
    try {
      if (Member::decode(records[i]).has_ended) ended.insert(announcements[i]);
    } catch (const Error&) {
      continue;  // A malformed record is reported only if it is that of the job which is asked for.
    }
  }
  std::erase_if(keys, [&](const std::string& key) { return ended.contains(key); });
  return keys;
}

// For each run id, the prefix of its latest attempt: "", "ID/" or "ID@ATTEMPT/".
std::map<std::string, std::string> find_runs(const Store::Keys& keys) {
  std::map<std::string, std::string> prefixes;
  std::map<std::string, int> attempts;
  for (const std::string& key : keys) {
    if (!is_announcement(key)) continue;
    const std::string prefix = key.substr(0, key.size() - std::string_view(JobKeys::kMaster).size());
    std::string run = prefix.substr(0, prefix.size() - 1);
    const std::size_t at = run.rfind('@');
    const auto attempt = at != std::string::npos ? whole_number(run.substr(at + 1)) : std::nullopt;
    if (attempt) run.resize(at);
    if (attempt.value_or(0) < attempts[run]) continue;
    attempts[run] = attempt.value_or(0);
    prefixes[run] = prefix;
  }
  return prefixes;
}

std::optional<std::string> choose_run(const Store::Keys& keys, const Setting& url) {
  const std::map<std::string, std::string> runs = find_runs(keys);
  if (runs.empty()) return std::nullopt;
  Url parsed = parse_url(url);
  const bool may_name_none = parsed.parameters.contains("run_id");
  const std::string wanted = parsed.take("run_id").value_or(Setting{}).value;
  if (!may_name_none && runs.size() == 1) return runs.begin()->second;
  if (may_name_none && runs.contains(wanted)) return runs.at(wanted);
  std::string names;
  for (const auto& [run, prefix] : runs) {
    if (may_name_none && prefix == wanted + '/') return prefix;  // An id may itself end as an attempt does.
    names += concat(names.empty() ? "" : ", ", quote(run));
  }
  url.reject(concat(may_name_none ? "names none of the store's jobs" : "has several jobs",
                    "; pick one with ?run_id=ID, of ", abbreviate(names, 2000)));
}

WorkerView view_of(const Member& member) {
  return {.info = member.info,
          .host = member.host_name,
          .pid = member.pid,
          .condition = WorkerView::Condition::silent,
          .other_ips = member.other_ips};
}

// Brings a list of the founders up to date with the job's log.
void apply_view(JobView& job, const View& view) {
  job.leader = view.leader;
  job.is_ending = view.phase != View::Phase::running;

  // The log has no host names, but a latecomer often has a founder's address.
  std::map<std::string, std::string> hosts;
  for (const WorkerView& founder : job.workers) hosts.emplace(founder.info.ip, founder.host);

  job.workers.resize(view.roster->size());
  for (int rank = 0; rank < view.roster->size(); ++rank) {
    WorkerView& worker = job.workers[rank];
    const WorkerInfo& info = (*view.roster)[rank];
    if (!view.roster->has_rank(rank)) {
      worker = {.info = {.rank = rank}, .condition = WorkerView::Condition::unused};
    } else if (view.joined_late(rank) || worker.info.port != info.port) {
      worker = {.info = info,
                .host = hosts[info.ip],
                .condition = WorkerView::Condition::silent,
                .incarnation = view.incarnation(rank),
                .other_ips = view.roster->other_ips(rank)};
    }
  }
  for (const Loss& loss : view.losses) {
    job.workers[loss.rank].condition =
        loss.has_left ? WorkerView::Condition::left : WorkerView::Condition::lost;
    job.workers[loss.rank].problem = loss.has_left ? "" : loss.reason;
  }
}

}  // namespace

JobView find_in_store(const Setting& url, const Access& access) {
  const std::shared_ptr<Store> store =
      open_store_as_observer(without_run_id(url), access.timeout, access.credentials);
  store->set_timeout(access.timeout);
  const Store::Keys keys = without_ended_jobs(*store, store->list_keys());
  const std::optional<std::string> prefix = choose_run(keys, url);
  if (!prefix) {
    return {.note =
                "the store holds no job: rank 0 has not called init_rpc yet, or the job has ended. Any "
                "worker that has called it is waiting for rank 0"};
  }
  const Member master = Member::decode(store->get(*prefix + JobKeys::kMaster));
  if (master.world_size < 1 || master.world_size > kMaxWorldSize || master.info.rank != 0) {
    throw Error(ErrorCode::unavailable, "rank 0's record in the store is malformed");
  }
  JobView job{.run = prefix->substr(0, prefix->size() - 1),
              .is_elastic = master.is_elastic,
              .founders = master.world_size};
  for (int rank = 0; rank < master.world_size; ++rank) job.workers.push_back({{.rank = rank}});
  job.workers[0] = view_of(master);

  const JobKeys names(master.generation);
  const auto exists = [&](const std::string& key) { return std::ranges::binary_search(keys, *prefix + key); };
  std::vector<int> present = ranks_after_master(master.world_size);
  std::erase_if(present, [&](int rank) { return !exists(names.member(rank)); });
  const RankKeys members(present, [&](int rank) { return *prefix + names.member(rank); });
  const Store::Values records = store->multi_get(members.keys());
  for (std::size_t i = 0; i < present.size(); ++i) {
    WorkerView& worker = job.workers[present[i]] = view_of(Member::decode(records[i]));
    worker.info.rank = present[i];
  }
  if (job.is_elastic) {
    const std::shared_ptr<Store> own_keys =
        prefix->empty() ? store : std::make_shared<PrefixStore>(job.run, store);
    if (const auto stored = read_stored_job(*own_keys); stored && stored->view)
      apply_view(job, *stored->view);
  }
  for (WorkerView& worker : job.workers) {
    if (worker.condition != WorkerView::Condition::silent) continue;
    if (exists(names.done(worker.info.rank))) worker.condition = WorkerView::Condition::left;
    worker.has_arrived = exists(names.in_shutdown({worker.info.rank, worker.incarnation}));
  }
  // The leader deletes a round's arrivals as it ends that round.
  const std::string arrivals = *prefix + names.arrivals();
  for (const std::string& key : keys) {
    const auto rank = key.starts_with(arrivals) ? whole_number(key.substr(key.rfind('/') + 1)) : std::nullopt;
    if (rank && std::cmp_less(*rank, job.workers.size())) job.workers[*rank].has_arrived = true;
  }
  return job;
}

}  // namespace rollcall::detail
