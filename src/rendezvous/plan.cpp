#include "rendezvous/plan.h"

#include <rollcall/rendezvous.h>

#include <initializer_list>
#include <limits>

#include "base/log.h"
#include "rendezvous/discovery.h"
#include "rendezvous/interfaces.h"
#include "rendezvous/launcher.h"
#include "rendezvous/schemes.h"

namespace rollcall::detail {
namespace {

using MaybeSetting = std::optional<Setting>;

MaybeSetting first_given(std::initializer_list<MaybeSetting> candidates) {
  for (const MaybeSetting& candidate : candidates) {
    if (candidate) return candidate;
  }
  return std::nullopt;
}

MaybeSetting from_field(const char* name, std::string_view value) {
  return trim(value).empty() ? MaybeSetting() : Setting{name, std::string(trim(value))};
}

MaybeSetting from_field(const char* name, std::optional<int> value) {
  return value ? Setting{name, std::to_string(*value)} : MaybeSetting();
}

/// The master's URL, if there is one, and the parameters that every URL takes.
struct MasterSettings {
  std::optional<Url> url;
  MaybeSetting rank, world_size, run_id, timeout;

  // env:// names no master, but its parameters count.
  void read(const MaybeSetting& setting) {
    if (url || !setting) return;
    Url parsed = parse_url(*setting);
    rank = first_given({rank, parsed.take("rank")});
    world_size = first_given({world_size, parsed.take("world_size")});
    run_id = first_given({run_id, parsed.take("run_id")});
    timeout = first_given({timeout, parsed.take("timeout")});
    if (parsed.scheme != "env") {
      url = std::move(parsed);
      return;
    }
    if (!parsed.location.empty() && parsed.location != "/") setting->reject("takes no address; use tcp://");
    parsed.reject_leftovers();
  }
};

bool is_elastic(const RendezvousSettings& request) {
  if (request.elastic) return *request.elastic;
  const MaybeSetting variable = read_variable("ROLLCALL_ELASTIC");
  return variable && variable->as_bool();
}

LaunchInfo resolve_rank_and_size(const RendezvousSettings& request, const MasterSettings& master,
                                 const Launcher& launcher) {
  const MaybeSetting rank = first_given(
      {from_field("rank", request.rank), master.rank, read_variable("ROLLCALL_RANK"), launcher.rank});
  const MaybeSetting size = first_given({from_field("world_size", request.world_size), master.world_size,
                                         read_variable("ROLLCALL_WORLD_SIZE"), launcher.world_size});
  LaunchInfo info{.launcher = launcher.name};
  if (size) info.world_size = static_cast<int>(size->as_integer(1, kMaxWorldSize));
  if (rank) info.rank = static_cast<int>(rank->as_integer(0, kMaxWorldSize - 1));
  if (launcher.attempt) {
    info.attempt = static_cast<int>(launcher.attempt->as_integer(0, std::numeric_limits<int>::max()));
  }
  // A latecomer needs no world size and no rank. Only the running job can tell whether its rank is a mistake.
  const bool can_find_job = master.url || request.store || launcher.master_source != MasterSource::none;
  if (is_elastic(request) && can_find_job && (!rank || info.rank > 0)) {
    if (!rank) info.rank = -1;
    return info;
  }
  // Each of these mistakes would otherwise silently give many jobs of one worker, or many workers of rank 0.
  if (rank && !size && (info.rank > 0 || launcher.name == "kubernetes")) {
    rank->reject("comes without a world size; set ROLLCALL_WORLD_SIZE");
  }
  if (!rank && info.world_size > 1 && launcher.world_size && size->name == launcher.world_size->name) {
    size->reject("comes without a rank; set RANK or ROLLCALL_RANK");
  }
  if (!rank && launcher.name == "mpich") {
    throw Error(ErrorCode::invalid_argument, "mpiexec gives no rank with -pmi-port; leave that option out");
  }
  if (info.rank >= info.world_size) {
    rank->reject(concat("must be below ", size->name, '=', quote(size->value), ", as ranks start at 0"));
  }
  return info;
}

Opener opener_from_launcher(const Launcher& launcher, const Participant& self) {
  const auto at = [&](const char* scheme, const Endpoint& endpoint) {
    return opener_for(parse_url({"the launcher's master", concat(scheme, endpoint.to_string())}), self);
  };
  // Nobody has to find a job of one worker. It takes a free port, where it cannot collide with another job.
  if (self.world_size == 1 && self.rank == 0 && launcher.master_source != MasterSource::rank_zero) {
    return at("tcp://", {"127.0.0.1", 0});
  }
  switch (launcher.master_source) {
    case MasterSource::rank_zero:
      return at("tcp://", launcher.master());
    case MasterSource::torch_agent:
      return at("c10d://", launcher.master());
    case MasterSource::pmi:
    case MasterSource::pmix:
      return through_mpi(self, launcher.master_source, launcher.master().port);
    case MasterSource::slurm_step: {
      const Endpoint master = launcher.master();
      if (!master.host.empty() && master.port != 0) return at("tcp://", master);
      return through_slurm(self, launcher.slurm_step());
    }
    case MasterSource::none:
      break;
  }
  throw Error(
      ErrorCode::invalid_argument,
      concat("a job of ", self.world_size,
             " workers needs a master: set ROLLCALL_MASTER=host:port, or MASTER_ADDR and MASTER_PORT, "
             "or start it with `rollcall run`"));
}

OpenedStore with_prefix(const std::string& prefix, OpenedStore opened) {
  if (!prefix.empty() && !opened.is_prefixed)
    opened.store = std::make_shared<PrefixStore>(prefix, opened.store);
  if (!prefix.empty() && opened.dial_master) {
    opened.dial_master = [prefix, dial = opened.dial_master](Duration timeout, const std::stop_token& stop) {
      return std::make_shared<PrefixStore>(prefix, dial(timeout, stop));
    };
  }
  return opened;
}

}  // namespace

RendezvousPlan plan_rendezvous(const RendezvousSettings& request) {
  MasterSettings master;
  master.read(from_field("master_endpoint", request.master_endpoint));
  if (!request.store) master.read(read_variable("ROLLCALL_MASTER"));
  const Launcher launcher = detect_launcher();
  const LaunchInfo place = resolve_rank_and_size(request, master, launcher);

  // A world size other than the launcher's means that the job is made of several launches. The launcher's run
  // id, attempt and hosts then describe only a part of it, and are not used.
  const bool is_launchers_job = launcher.world_size && launcher.world_size->value == concat(place.world_size);
  const MaybeSetting run_id =
      first_given({from_field("run_id", request.run_id), master.run_id, read_variable("ROLLCALL_RUN_ID")});
  if (run_id && (run_id->value.size() > 256 || !is_printable(run_id->value))) {
    run_id->reject("must be at most 256 bytes of UTF-8, without control characters");
  }
  // An elastic job may grow to other hosts, and its restarted workers must find the keys of the others.
  const bool elastic = is_elastic(request);
  Participant self{.rank = place.rank,
                   .world_size = place.world_size,
                   .run_id = run_id ? run_id->value : (is_launchers_job ? launcher.run_id : ""),
                   .credentials = Credentials::or_variables(request.token, request.tls).checked(),
                   .silence_timeout = request.silence_timeout,
                   .single_host = is_launchers_job && launcher.single_host && !elastic,
                   .spans_hosts = launcher.spans_hosts,
                   .store_clients = static_cast<std::size_t>(place.world_size),
                   .is_elastic = elastic};
  const bool keys_per_attempt = is_launchers_job && launcher.attempts_agree && place.attempt > 0 && !elastic;
  self.key_prefix = keys_per_attempt ? concat(self.run_id, '@', place.attempt) : self.run_id;

  RendezvousPlan plan;
  plan.rank = self.rank;
  plan.world_size = self.world_size;
  plan.is_elastic = elastic;
  plan.launcher = launcher.name;
  plan.credentials = self.credentials;
  plan.run_id = self.run_id;
  if (request.join_timeout) {
    plan.join_timeout = *request.join_timeout;
  } else if (const auto timeout = first_given({master.timeout, read_variable("ROLLCALL_JOIN_TIMEOUT"),
                                               read_variable("FLAGS_stop_check_timeout")})) {
    plan.join_timeout = timeout->as_duration();
  }

  Opener opener;
  if (request.store) {
    opener = [store = request.store](TimePoint, const std::stop_token&) {
      return opened_by_application(store);
    };
  } else {
    opener = master.url ? opener_for(*master.url, self) : opener_from_launcher(launcher, self);
  }
  const std::string chosen_host = read_variable("ROLLCALL_INTERFACE") ? outward_addresses().front() : "";
  plan.open = [opener, prefix = self.key_prefix, chosen_host](TimePoint deadline, std::stop_token stop) {
    OpenedStore opened = with_prefix(prefix, opener(deadline, stop));
    if (!chosen_host.empty()) {
      opened.listen_host = opened.advertised_host = chosen_host;
      opened.other_hosts.clear();
    }
    return opened;
  };
  log_info(self.rank < 0 ? "no rank yet" : concat("rank ", self.rank, " of ", self.world_size), ", launcher ",
           launcher.name, master.url ? concat(", master ", master.url->source.value) : "",
           self.key_prefix.empty() ? "" : concat(", run ", self.key_prefix));
  return plan;
}

std::shared_ptr<Store> open_store_as_observer(const Setting& url, Duration timeout,
                                              const Credentials& credentials) {
  MasterSettings master;
  master.read(url);
  master.read(read_variable("ROLLCALL_MASTER"));
  if (!master.url) url.reject("names no store; give its address");
  const Participant self{.rank = -1,
                         .key_prefix = master.run_id.value_or(Setting{}).value,
                         .credentials = credentials.checked(),
                         .checks_run_id = false};
  if (master.timeout) timeout = master.timeout->as_duration();
  return with_prefix(self.key_prefix, opener_for(*master.url, self)(deadline_after(timeout), {})).store;
}

}  // namespace rollcall::detail

namespace rollcall {

LaunchInfo launch_info() {
  detail::MasterSettings master;
  master.read(detail::read_variable("ROLLCALL_MASTER"));
  return detail::resolve_rank_and_size({}, master, detail::detect_launcher());
}

Rendezvous rendezvous(std::string url, std::optional<int> rank, std::optional<int> world_size) {
  const detail::RendezvousPlan plan =
      detail::plan_rendezvous({.master_endpoint = std::move(url), .rank = rank, .world_size = world_size});
  detail::OpenedStore opened = plan.open(detail::deadline_after(plan.join_timeout), {});
  return {std::move(opened.store), plan.rank, plan.world_size, plan.run_id, opened.hosts_store};
}

}  // namespace rollcall
