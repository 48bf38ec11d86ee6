#pragma once

#include <rollcall/worker_info.h>

#include <vector>

#include "rpc/job/losses.h"
#include "schema/worker_info.capnp.h"

// Conversions for the structs that both the store's records and the control plane carry.
namespace rollcall::detail {

inline void write_worker_info(wire::WorkerInfo::Builder out, const WorkerInfo& info) {
  out.setName(info.name);
  out.setRank(info.rank);
  out.setIp(info.ip);
  out.setPort(static_cast<std::uint16_t>(info.port));
}

inline WorkerInfo read_worker_info(wire::WorkerInfo::Reader in) {
  return {in.getName().cStr(), in.getRank(), in.getIp().cStr(), in.getPort()};
}

/// Writes the declared losses into the `losses` field of any struct.
template <class Builder>
void write_losses(Builder&& out, std::vector<Loss> losses) {
  std::erase_if(losses, [](const Loss& loss) { return !loss.declared; });
  auto list = out.initLosses(losses.size());
  for (unsigned i = 0; i < losses.size(); ++i) {
    list[i].setRank(losses[i].rank);
    list[i].setReason(losses[i].reason);
    list[i].setStoreFailed(losses[i].store_failed);
  }
}

inline std::vector<Loss> read_losses(capnp::List<wire::Loss>::Reader list) {
  std::vector<Loss> losses;
  for (const auto loss : list) {
    losses.push_back(
        {.rank = loss.getRank(), .reason = loss.getReason().cStr(), .store_failed = loss.getStoreFailed()});
  }
  return losses;
}

}  // namespace rollcall::detail
