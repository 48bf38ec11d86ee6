#include "rpc/control/ping_wire.h"

#include <algorithm>
#include <cmath>

#include "membership/wire.h"

namespace rollcall::detail {
namespace {

std::uint32_t to_milliseconds(Duration time) {
  return static_cast<std::uint32_t>(std::clamp(std::round(time.count() * 1e3), 0.0, double{UINT32_MAX}));
}

}  // namespace

void write_ping(wire::Worker::PingParams::Builder out, const Ping& ping) {
  out.setLogIndex(ping.log_index);
  write_entries(out, ping.entries);
  auto list = out.initSuspicions(ping.suspicions.size());
  for (unsigned i = 0; i < list.size(); ++i) {
    const Suspicion& suspicion = ping.suspicions[i];
    list[i].setRank(suspicion.process.rank);
    list[i].setIncarnation(suspicion.process.incarnation);
    list[i].setSilenceMilliseconds(to_milliseconds(suspicion.silence));
    list[i].setHasExited(suspicion.has_exited);
  }
  out.setSpreadIndex(ping.spread_index);
  out.setResignedTerm(ping.resigned_term);
  out.setIsLeaving(ping.is_leaving);
  if (!ping.applicant) return;
  auto applicant = out.initApplicant();
  applicant.setRank(ping.applicant->rank);
  write_latecomer(applicant.initProcess(), ping.applicant->process);
  applicant.setWaitedMicroseconds(static_cast<std::uint64_t>(ping.applicant->waited.count() * 1e6));
}

Ping read_ping(wire::Worker::PingParams::Reader in) {
  Ping ping{in.getLogIndex(), read_entries(in.getEntries())};
  for (const auto suspicion : in.getSuspicions()) {
    ping.suspicions.push_back({{suspicion.getRank(), suspicion.getIncarnation()},
                               std::chrono::milliseconds(suspicion.getSilenceMilliseconds()),
                               suspicion.getHasExited()});
  }
  ping.spread_index = in.getSpreadIndex();
  ping.resigned_term = in.getResignedTerm();
  ping.is_leaving = in.getIsLeaving();
  if (in.hasApplicant()) {
    const auto applicant = in.getApplicant();
    ping.applicant = {applicant.getRank(), read_latecomer(applicant.getProcess()),
                      Duration(static_cast<double>(applicant.getWaitedMicroseconds()) / 1e6)};
  }
  return ping;
}

void write_ping_answer(wire::Worker::PingResults::Builder out, const PingAnswer& answer) {
  out.setLogIndex(answer.log_index);
  write_entries(out, answer.entries);
  auto list = out.initSignsOfLife(answer.signs_of_life.size());
  for (unsigned i = 0; i < list.size(); ++i) {
    const SignOfLife& sign = answer.signs_of_life[i];
    list[i].setRank(sign.process.rank);
    list[i].setIncarnation(sign.process.incarnation);
    list[i].setAgeMilliseconds(to_milliseconds(sign.age));
  }
  out.setGaveUpOnSender(answer.gave_up_on_sender);
  out.setIsDeposed(answer.is_deposed);
  out.setSpreadIndex(answer.spread_index);
  out.setResignedTerm(answer.resigned_term);
  if (!answer.refusal.empty()) out.setRefusal(answer.refusal);
}

PingAnswer read_ping_answer(wire::Worker::PingResults::Reader in) {
  PingAnswer answer{in.getLogIndex(),
                    read_entries(in.getEntries()),
                    {},
                    in.getGaveUpOnSender(),
                    in.getIsDeposed(),
                    in.getSpreadIndex(),
                    in.getResignedTerm(),
                    in.getRefusal().cStr()};
  for (const auto sign : in.getSignsOfLife()) {
    answer.signs_of_life.push_back(
        {{sign.getRank(), sign.getIncarnation()}, std::chrono::milliseconds(sign.getAgeMilliseconds())});
  }
  return answer;
}

}  // namespace rollcall::detail
