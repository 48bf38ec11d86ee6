#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/settings.h"
#include "net/endpoint.h"

namespace rollcall::detail {

/// How a launcher lets its processes find the master.
enum class MasterSource {
  none,
  rank_zero,    ///< It names an address, which rank 0 must serve.
  torch_agent,  ///< It names an address, where PyTorch's store already runs.
  pmi,          ///< Rank 0 announces its address through PMI-1.
  pmix,         ///< The same through PMIx.
  slurm_step,   ///< It names the step's hosts, and the port follows from the run id.
};

/// Where the tasks of a Slurm step look for each other.
struct SlurmStep {
  std::string first_host;

  /// The ports to try there, before any that are derived from the run id.
  std::vector<int> ports{};
  bool may_derive_ports = true;

  // Where this task is. A heterogeneous step, or another order of tasks, may put rank 0 on any host.
  bool is_on_first_host = true;
  bool is_first_task_of_host = false;
};

/// The values of one launcher's variables. Each is checked only when it is used, since an explicit setting
/// may override it.
struct Launcher {
  std::string name = "none";
  std::optional<Setting> rank{};
  std::optional<Setting> world_size{};
  std::optional<Setting> attempt{};
  std::string run_id{};

  /// Whether the job is known to have one host, so that it need not listen beyond loopback.
  bool single_host = false;

  /// Whether it is known to have several.
  bool spans_hosts = false;

  /// Whether every host counts restarts alike, so that the attempt can be part of the keys.
  bool attempts_agree = true;

  MasterSource master_source = MasterSource::none;

  /// Reads the master's endpoint. For pmi, pmix and slurm_step, a part that is not given is empty or 0.
  /// Throws invalid_argument.
  Endpoint master() const;

  /// For slurm_step. Throws invalid_argument.
  SlurmStep slurm_step() const;
};

/// The innermost launcher. Launchers can be nested, as torchrun is under Slurm, and a process inherits the
/// variables of all. Values of different launchers are never mixed.
Launcher detect_launcher();

/// The first host of a Slurm list such as "n[008-010,015],gpu1". Throws invalid_argument.
std::string first_host(const Setting& node_list);

}  // namespace rollcall::detail
