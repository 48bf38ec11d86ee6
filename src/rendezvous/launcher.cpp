#include "rendezvous/launcher.h"

#include <rollcall/error.h>
#include <unistd.h>

#include <array>

#include "base/text.h"

namespace rollcall::detail {
namespace {

constexpr int kDefaultMasterPort = 29500;

std::string variable_text(const char* name) { return read_variable(name).value_or(Setting{}).value; }

bool variables_agree(const char* one, const char* other) {
  return read_variable(one) && variable_text(one) == variable_text(other);
}

bool variables_differ(const char* one, const char* other) {
  return read_variable(one) && read_variable(other) && !variables_agree(one, other);
}

// Any launcher's processes can be handed MASTER_ADDR, which then replaces its own way to find the master.
MasterSource given_master_or(MasterSource otherwise) {
  return read_variable("MASTER_ADDR") ? MasterSource::rank_zero : otherwise;
}

std::optional<Launcher> detect_rollcall_run() {
  // A worker of `run --join` has no rank, and must not take that of an outer launcher.
  const bool is_worker = read_variable("ROLLCALL_RANK") || read_variable("ROLLCALL_REPORT_SOCKET");
  if (!read_variable("ROLLCALL_ATTEMPT") || !is_worker) return std::nullopt;
  return Launcher{.name = "rollcall",
                  .rank = read_variable("ROLLCALL_RANK"),
                  .world_size = read_variable("ROLLCALL_WORLD_SIZE"),
                  .attempt = read_variable("ROLLCALL_ATTEMPT"),
                  .single_host = variables_agree("LOCAL_WORLD_SIZE", "ROLLCALL_WORLD_SIZE")};
}

Launcher plain_variables() {
  return {.name = "env",
          .rank = read_variable("RANK"),
          .world_size = read_variable("WORLD_SIZE"),
          .single_host = variables_agree("LOCAL_WORLD_SIZE", "WORLD_SIZE"),
          .spans_hosts = variables_differ("LOCAL_WORLD_SIZE", "WORLD_SIZE"),
          .master_source = given_master_or(MasterSource::none)};
}

std::optional<Launcher> detect_torch_variables() {
  if (!read_variable("RANK")) return std::nullopt;
  Launcher launcher = plain_variables();
  const auto agent_store = read_variable("TORCHELASTIC_USE_AGENT_STORE");
  if (!agent_store && !read_variable("TORCHELASTIC_RUN_ID")) return launcher;
  launcher.name = "torchrun";
  launcher.run_id = variable_text("TORCHELASTIC_RUN_ID");
  launcher.attempt = read_variable("TORCHELASTIC_RESTART_COUNT");
  // Each host's torchrun counts restarts by itself, so the counts may differ. With several hosts, the
  // attempts' keys are kept apart by the generation that rank 0 chooses as it joins.
  launcher.attempts_agree = launcher.single_host;
  if (agent_store && agent_store->as_bool() && launcher.master_source != MasterSource::none) {
    launcher.master_source = MasterSource::torch_agent;
  }
  return launcher;
}

std::optional<Launcher> detect_paddle() {
  if (!read_variable("PADDLE_TRAINER_ID")) return std::nullopt;
  return Launcher{.name = "paddle",
                  .rank = read_variable("PADDLE_TRAINER_ID"),
                  .world_size = read_variable("PADDLE_TRAINERS_NUM"),
                  .master_source = read_variable("PADDLE_MASTER_ENDPOINT")
                                       ? MasterSource::rank_zero
                                       : given_master_or(MasterSource::none)};
}

std::optional<Launcher> detect_open_mpi() {
  if (!read_variable("OMPI_COMM_WORLD_RANK")) return std::nullopt;
  return Launcher{.name = "openmpi",
                  .rank = read_variable("OMPI_COMM_WORLD_RANK"),
                  .world_size = read_variable("OMPI_COMM_WORLD_SIZE"),
                  .run_id = variable_text("PMIX_NAMESPACE"),
                  .single_host = variables_agree("OMPI_COMM_WORLD_LOCAL_SIZE", "OMPI_COMM_WORLD_SIZE"),
                  .spans_hosts = variables_differ("OMPI_COMM_WORLD_LOCAL_SIZE", "OMPI_COMM_WORLD_SIZE"),
                  .master_source = given_master_or(read_variable("PMIX_NAMESPACE") ? MasterSource::pmix
                                                                                   : MasterSource::none)};
}

std::optional<Launcher> detect_mpich() {
  // In its port mode Hydra gives no rank, and each process would take itself for a job of one.
  if (read_variable("PMI_PORT") && read_variable("PMI_ID")) return Launcher{.name = "mpich"};
  // srun --mpi=pmi2 sets PMI_RANK too, but knows more through its own variables.
  const bool from_srun = read_variable("SLURM_STEP_NODELIST") && !read_variable("MPI_LOCALNRANKS") &&
                         variables_agree("PMI_RANK", "SLURM_PROCID") &&
                         variables_agree("PMI_SIZE", "SLURM_STEP_NUM_TASKS");
  if (!read_variable("PMI_RANK") || from_srun) return std::nullopt;
  return Launcher{
      .name = "mpich",
      .rank = read_variable("PMI_RANK"),
      .world_size = read_variable("PMI_SIZE"),
      .single_host = variables_agree("MPI_LOCALNRANKS", "PMI_SIZE"),
      .spans_hosts = variables_differ("MPI_LOCALNRANKS", "PMI_SIZE"),
      .master_source = given_master_or(read_variable("PMI_FD") ? MasterSource::pmi : MasterSource::none)};
}

// Whether somebody has started this process in the shell of `srun --pty`, whose other tasks will never join.
// A step that is started from that shell inherits SLURM_PTY_PORT too, but its tasks do not read from a
// terminal.
bool is_in_interactive_shell() {
  if (!read_variable("SLURM_PTY_PORT") || variable_text("SLURM_PROCID") != "0") return false;
  const std::string task = variable_text("SLURM_TASK_PID");
  if (task == concat(::getpid())) return false;
  std::array<char, 64> input{};
  const ssize_t size = ::readlink(concat("/proc/", task, "/fd/0").c_str(), input.data(), input.size() - 1);
  return task.empty() || size < 0 || std::string_view(input.data()).starts_with("/dev/pts/");
}

// The last two of SLURM_STEP_RESV_PORTS, such as "12000-12004". Cray's PMI takes the first, so that is left
// out.
std::vector<int> last_reserved_ports(const Setting& reserved) {
  std::vector<int> ports;
  for (const std::string_view part : split(reserved.value, ',')) {
    const PortRange range = parse_port_range({reserved.name, std::string(part)});
    for (int port = range.first; port <= range.last; ++port) ports.push_back(port);
  }
  const auto count = std::min<std::ptrdiff_t>(std::ssize(ports) - 1, 2);
  return {ports.rbegin(), ports.rbegin() + count};
}

std::optional<Launcher> detect_slurm() {
  // A batch script has SLURM_PROCID too. Only what srun starts has a step.
  if (!read_variable("SLURM_PROCID") || !read_variable("SLURM_STEP_NODELIST")) return std::nullopt;
  if (is_in_interactive_shell()) return std::nullopt;
  const auto tasks = read_variable("SLURM_STEP_NUM_TASKS");
  // In a heterogeneous step, the count of nodes may be that of this task's component.
  const bool has_one_host = variable_text("SLURM_STEP_NUM_NODES") == "1" &&
                            variable_text("SLURM_STEP_NODELIST").find_first_of(",[") == std::string::npos;
  return Launcher{.name = "slurm",
                  .rank = read_variable("SLURM_PROCID"),
                  .world_size = tasks ? tasks : read_variable("SLURM_NTASKS"),
                  .attempt = read_variable("SLURM_RESTART_COUNT"),
                  .run_id = concat(variable_text("SLURM_JOB_ID"), '.', variable_text("SLURM_STEP_ID")),
                  .single_host = has_one_host,
                  .spans_hosts = !has_one_host && read_variable("SLURM_STEP_NUM_NODES"),
                  .master_source = MasterSource::slurm_step};
}

std::optional<Launcher> detect_kubernetes() {
  if (!read_variable("JOB_COMPLETION_INDEX")) return std::nullopt;
  Launcher launcher = plain_variables();
  launcher.name = "kubernetes";
  launcher.rank = read_variable("JOB_COMPLETION_INDEX");
  return launcher;
}

std::string master_address(const Setting& setting) {
  std::string host = setting.value;
  if (host.ends_with('/')) host.pop_back();
  const bool bare_ipv6 = !host.starts_with('[') && host.find(':') != host.rfind(':');
  try {
    return parse_endpoint({setting.name, bare_ipv6 ? concat('[', host, "]:1") : concat(host, ":1")}).host;
  } catch (const Error&) {
    setting.reject("must be a host name or an address alone; the port goes in MASTER_PORT");
  }
}

}  // namespace

Endpoint Launcher::master() const {
  if (const auto paddle = read_variable("PADDLE_MASTER_ENDPOINT"); paddle && name == "paddle") {
    return parse_endpoint(*paddle);
  }
  Endpoint endpoint;
  const auto address = read_variable("MASTER_ADDR");
  if (address) endpoint.host = master_address(*address);
  if (const auto port = read_variable("MASTER_PORT")) {
    endpoint.port = static_cast<int>(port->as_integer(1, 65535));
  }
  if (endpoint.port == 0 && master_source != MasterSource::slurm_step) {
    if (address && (name == "env" || name == "torchrun")) address->reject("is set, but MASTER_PORT is not");
    endpoint.port = kDefaultMasterPort;
  }
  return endpoint;
}

SlurmStep Launcher::slurm_step() const {
  const Endpoint given = master();
  SlurmStep step{.first_host = single_host && given.host.empty() ? "127.0.0.1" : given.host};
  if (step.first_host.empty()) {
    step.first_host = first_host(*read_variable("SLURM_STEP_NODELIST"));
    const auto node = read_variable("SLURMD_NODENAME");
    step.is_on_first_host = !node || node->value == step.first_host;
    step.is_first_task_of_host = node && variable_text("SLURM_LOCALID") == "0";
  }
  if (given.port != 0) {
    step.ports = {given.port};
    step.may_derive_ports = false;
  } else if (const auto reserved = read_variable("SLURM_STEP_RESV_PORTS")) {
    step.ports = last_reserved_ports(*reserved);
  }
  return step;
}

Launcher detect_launcher() {
  for (const auto detect : {detect_rollcall_run, detect_torch_variables, detect_paddle, detect_open_mpi,
                            detect_mpich, detect_slurm, detect_kubernetes}) {
    if (auto launcher = detect()) return std::move(*launcher);
  }
  // Job scripts export these two whichever launcher they use, so they decide only if none was detected.
  return read_variable("WORLD_SIZE") || read_variable("MASTER_ADDR") ? plain_variables() : Launcher{};
}

std::string first_host(const Setting& node_list) {
  constexpr std::string_view kProblem = "is not a list of hosts, such as n[01-04,07],gpu1";
  std::string host;
  std::string_view rest = trim(node_list.value);
  while (!rest.empty() && rest[0] != ',') {
    if (rest[0] != '[') {
      host += rest[0];
      rest.remove_prefix(1);
      continue;
    }
    const std::size_t digits_end = rest.find_first_not_of("0123456789", 1);
    const std::size_t close = rest.find_first_not_of("0123456789,-", 1);
    if (digits_end == 1 || close == std::string_view::npos || rest[close] != ']') node_list.reject(kProblem);
    host += rest.substr(1, digits_end - 1);
    rest.remove_prefix(close + 1);
  }
  if (host.empty() || host.find_first_of("] ") != std::string::npos || !is_printable(host)) {
    node_list.reject(kProblem);
  }
  return host;
}

}  // namespace rollcall::detail
