#include "membership/wire.h"

namespace rollcall::detail {

void write_latecomer(wire::Latecomer::Builder out, const Latecomer& process) {
  out.setName(process.name);
  out.setIp(process.ip);
  out.setPort(static_cast<std::uint16_t>(process.port));
  out.setHost(process.host);
  out.setNonce(process.nonce);
  if (!process.other_ips.empty()) out.setOtherIps(process.other_ips);
}

Latecomer read_latecomer(wire::Latecomer::Reader in) {
  return {in.getName().cStr(), in.getIp().cStr(), in.getPort(),
          in.getHost(),        in.getNonce(),     in.getOtherIps().cStr()};
}

void write_entry_list(capnp::List<wire::LogEntry>::Builder list, const LogEntries& entries) {
  for (unsigned i = 0; i < entries.size(); ++i) {
    const LogEntry& entry = entries[i];
    auto out = list[i];
    out.setIndex(entry.index);
    out.setKind(static_cast<wire::LogEntry::Kind>(entry.kind));
    out.setRank(entry.process.rank);
    out.setIncarnation(entry.process.incarnation);
    out.setTerm(entry.term);
    if (!entry.reason.empty()) out.setReason(entry.reason);
    if (!entry.latecomer.name.empty()) write_latecomer(out.initLatecomer(), entry.latecomer);
  }
}

LogEntries read_entries(capnp::List<wire::LogEntry>::Reader list) {
  LogEntries entries;
  for (const auto in : list) {
    entries.push_back({in.getIndex(),
                       static_cast<LogEntry::Kind>(in.getKind()),
                       {in.getRank(), in.getIncarnation()},
                       in.getReason().cStr(),
                       in.getTerm(),
                       read_latecomer(in.getLatecomer())});
  }
  return entries;
}

}  // namespace rollcall::detail
