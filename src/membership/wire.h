#pragma once

#include <rollcall/worker_info.h>

#include "membership/log.h"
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

void write_latecomer(wire::Latecomer::Builder out, const Latecomer& process);
Latecomer read_latecomer(wire::Latecomer::Reader in);

void write_entry_list(capnp::List<wire::LogEntry>::Builder list, const LogEntries& entries);
LogEntries read_entries(capnp::List<wire::LogEntry>::Reader list);

/// Writes to the `entries` field of any struct.
template <class Builder>
void write_entries(Builder out, const LogEntries& entries) {
  if (!entries.empty()) write_entry_list(out.initEntries(entries.size()), entries);
}

}  // namespace rollcall::detail
