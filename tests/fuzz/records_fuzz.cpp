// The records that workers and nodes leave in the store, and status reports: any bytes either fail cleanly or
// survive another round trip.
#include "membership/records.h"

#include "cli/run/elastic_records.h"
#include "cli/run/node_records.h"
#include "fuzz.h"
#include "net/message.h"
#include "rpc/control/stats_wire.h"

namespace {

using namespace rollcall::detail;

template <class Record>
void check_record(std::string_view bytes) {
  const std::string again = Record::decode(bytes).encode();
  FUZZ_CHECK(Record::decode(again).encode() == again);
}

void check_table(std::string_view bytes) {
  const auto roster = decode_table(bytes, 0);
  FUZZ_CHECK(roster->self().rank == 0 && roster->num_hosts() <= roster->size());
  table_holds(bytes, Member{.info = roster->self(), .world_size = roster->size()});
}

void check_stats(std::string_view bytes) {
  using Report = rollcall::wire::Stats;
  read_message<Report>(bytes, "a report", [](Report::Reader in) { return read_stats(in); });
}

void check_node_records(std::string_view text) try {
  if (text.starts_with('n')) return check_record<NodeRecord>(text.substr(1));
  if (text.starts_with('j')) return check_record<ElasticJobRecord>(text.substr(1));
  if (text.starts_with('e')) return check_record<ElasticNodeRecord>(text.substr(1));
  const ClusterEvent event = decode_event(text);
  FUZZ_CHECK(decode_event(encode_event(event.kind, event.failure)).failure.text == event.failure.text);
} catch (const rollcall::Error& error) {
  FUZZ_CHECK(error.code() == rollcall::ErrorCode::invalid_argument);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  // With the framing supplied, the fuzzer spends its time on what is inside.
  const std::uint32_t table[] = {0, static_cast<std::uint32_t>(size / 8)};
  std::string bytes(reinterpret_cast<const char*>(table), sizeof table);
  bytes += rollcall::test::as_text(data, size / 8 * 8);
  for (const auto check : {check_record<Member>, check_record<Outcome>, check_record<Arrival>,
                           check_record<Release>, check_record<LogHead>, check_table, check_stats}) {
    try {
      check(bytes);
    } catch (const rollcall::Error& error) {
      FUZZ_CHECK(error.code() == rollcall::ErrorCode::unavailable);
    }
  }
  check_node_records(rollcall::test::as_text(data, size));
  return 0;
}
