// The records that workers leave in the store: any bytes either fail cleanly or survive another round trip.
#include "rpc/job/records.h"

#include "fuzz.h"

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

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  // With the framing supplied, the fuzzer spends its time on what is inside.
  const std::uint32_t table[] = {0, static_cast<std::uint32_t>(size / 8)};
  std::string bytes(reinterpret_cast<const char*>(table), sizeof table);
  bytes += rollcall::test::as_text(data, size / 8 * 8);
  for (const auto check : {check_record<Member>, check_record<Outcome>, check_record<Arrival>,
                           check_record<Release>, check_table}) {
    try {
      check(bytes);
    } catch (const rollcall::Error& error) {
      FUZZ_CHECK(error.code() == rollcall::ErrorCode::unavailable);
    }
  }
  return 0;
}
