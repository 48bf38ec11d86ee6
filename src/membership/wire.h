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

/// Writes to the `entries` field of any struct.
template <class Builder>
void write_entries(Builder out, const LogEntries& entries) {
  if (entries.empty()) return;
  auto list = out.initEntries(entries.size());
  for (unsigned i = 0; i < entries.size(); ++i) {
    list[i].setIndex(entries[i].index);
    list[i].setKind(static_cast<wire::LogEntry::Kind>(entries[i].kind));
    list[i].setRank(entries[i].process.rank);
    list[i].setIncarnation(entries[i].process.incarnation);
    if (!entries[i].reason.empty()) list[i].setReason(entries[i].reason);
  }
}

inline LogEntries read_entries(capnp::List<wire::LogEntry>::Reader list) {
  LogEntries entries;
  for (const auto entry : list) {
    entries.push_back({entry.getIndex(),
                       static_cast<LogEntry::Kind>(entry.getKind()),
                       {entry.getRank(), entry.getIncarnation()},
                       entry.getReason().cStr()});
  }
  return entries;
}

}  // namespace rollcall::detail
