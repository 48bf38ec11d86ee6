#include "rpc/transports/lane_reader.h"

#include <algorithm>

#include "net/message.h"
#include "rpc/calls/call.h"
#include "schema/lane.capnp.h"

namespace rollcall::detail {
namespace {

constexpr std::size_t kMostBytesPerRead = std::size_t{2} << 20;

[[noreturn]] void throw_bad_frame(std::string_view problem) {
  throw Error(ErrorCode::unavailable, concat("the peer sent a malformed frame: ", problem));
}

}  // namespace

bool LaneReader::read_some() {
  std::size_t total = 0;
  do {
    // The bytes of a piece go straight to where they will stay.
    const bool direct = piece_left_ != 0 && !partial_->refusal;
    const std::size_t got = stream_.read(
        direct ? partial_->payload.bytes().subspan(partial_->received, piece_left_) : buffer_.space());
    if (got == 0) break;
    total += got;
    if (direct) {
      advance_piece(got);
    } else {
      buffer_.commit(got);
      parse_buffer();
    }
  } while (piece_left_ != 0 && total < kMostBytesPerRead);
  return total != 0;
}

void LaneReader::parse_buffer() {
  while (!buffer_.unread().empty()) {
    if (piece_left_ != 0) {
      const ByteSpan bytes = buffer_.take_raw(piece_left_);
      if (!partial_->refusal)
        std::copy(bytes.begin(), bytes.end(), partial_->payload.bytes().data() + partial_->received);
      advance_piece(bytes.size());
    } else {
      const ByteSpan frame = buffer_.take_frame(kLargestLaneFrame);
      if (frame.empty()) return;
      parse_frame(frame);
    }
  }
}

void LaneReader::parse_frame(ByteSpan frame) try {
  capnp::ReaderOptions options;
  options.traversalLimitInWords = frame.size();
  capnp::FlatArrayMessageReader message(as_words(frame), options);
  const auto root = message.getRoot<wire::Frame>();
  const capnp::Data::Reader inline_data = root.getData();
  ByteSpan data = std::as_bytes(std::span(inline_data.begin(), inline_data.size()));
  for (const auto entry : root.getEntries()) {
    take_entry({static_cast<LaneEntry::Kind>(entry.getKind()), entry.getInPieces(), entry.getTookNoCredit(),
                entry.getFailure(), entry.getId(), entry.getSize(), entry.getFunction(), entry.getSignature(),
                entry.getTimeoutNanoseconds()},
               data);
  }
} catch (const kj::Exception& exception) {
  throw_bad_frame(exception.getDescription().cStr());
}

void LaneReader::take_entry(const LaneEntry& entry, ByteSpan& data) {
  if (piece_left_ != 0) throw_bad_frame("an entry follows a piece");
  if (entry.kind == LaneEntry::Kind::piece) {
    if (!partial_ || entry.size == 0 || entry.size > partial_->entry.size - partial_->received) {
      throw_bad_frame("a piece belongs to no payload");
    }
    piece_left_ = entry.size;
  } else if (entry.in_pieces) {
    if (partial_ || entry.size == 0)
      throw_bad_frame("a payload in pieces starts inside another, or is empty");
    partial_.emplace(Partial{entry, {}, {}});
    partial_->refusal = reserve(entry, partial_->payload);
  } else {
    if (entry.size > data.size()) throw_bad_frame("a payload lies outside it");
    if (entry.kind == LaneEntry::Kind::abandon && partial_ && partial_->entry.id == entry.id)
      partial_.reset();
    const ByteSpan bytes = data.first(entry.size);
    data = data.subspan(entry.size);
    Payload payload;
    if (const auto refusal = reserve(entry, payload)) return listener_.on_too_large(entry, *refusal);
    std::copy(bytes.begin(), bytes.end(), payload.bytes().data());
    listener_.on_message(entry, std::move(payload));
  }
}

std::optional<std::string> LaneReader::reserve(const LaneEntry& entry, Payload& payload) const {
  using namespace std::string_view_literals;
  return reserve_payload(payload, entry.kind == LaneEntry::Kind::call ? "the arguments"sv : "the result"sv,
                         entry.size, entry.failure != 0 ? kLargestLaneFrame : payload_limit_);
}

void LaneReader::advance_piece(std::size_t count) {
  piece_left_ -= count;
  partial_->received += count;
  if (partial_->received < partial_->entry.size) return;
  Partial whole = std::move(*partial_);
  partial_.reset();
  if (whole.refusal) return listener_.on_too_large(whole.entry, *whole.refusal);
  listener_.on_message(whole.entry, std::move(whole.payload));
}

}  // namespace rollcall::detail
