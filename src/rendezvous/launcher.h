#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/settings.h"
#include "net/endpoint.h"

namespace rollcall::detail {

/// How a launcher lets its processes find the master.
enum class MasterSource {
  none,
  rank_zero,     ///< It names an address, which rank 0 must serve.
  torch_agent,   ///< It names an address, where PyTorch's store already runs.
  pmi,           ///< Rank 0 announces its address through PMI-1.
  pmix,          ///< The same through PMIx.
  derived_port,  ///< It names rank 0's host, and the port follows from the run id.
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

  /// Whether every host counts restarts alike, so that the attempt can be part of the keys.
  bool attempts_agree = true;

  MasterSource master_source = MasterSource::none;

  /// Reads the master's endpoint. The host is empty for pmi and pmix, and the port 0 if it is to be derived.
  /// Throws invalid_argument.
  Endpoint master() const;
};

/// The innermost launcher. Launchers can be nested, as torchrun is under Slurm, and a process inherits the
/// variables of all. Values of different launchers are never mixed.
Launcher detect_launcher();

/// The first host of a Slurm list such as "n[008-010,015],gpu1". Throws invalid_argument.
std::string first_host(const Setting& node_list);

}  // namespace rollcall::detail
