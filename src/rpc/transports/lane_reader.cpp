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

std::string_view name_of_payload(const LaneEntry& entry) {
  using namespace std::string_view_literals;
  return entry.kind == LaneEntry::Kind::call ? "the arguments"sv : "the result"sv;
}

}  // namespace

bool LaneReader::read_some() {
  std::size_t total = 0;
  do {
    // The bytes of a piece go straight to where they will stay.
    std::optional<Partial>& piece = arriving();
    const bool direct = piece_left_ != 0 && !piece->refusal;
    const std::size_t got = direct
                                ? stream_.read(piece->payload.bytes().subspan(piece->received, piece_left_))
                                : stream_.read(buffer_.space());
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
      std::optional<Partial>& piece = arriving();
      if (!piece->refusal)
        std::copy(bytes.begin(), bytes.end(), piece->payload.bytes().data() + piece->received);
      advance_piece(bytes.size());
    } else if (padding_left_ != 0) {
      padding_left_ -= buffer_.take_raw(padding_left_).size();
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
                entry.getTimeoutNanoseconds(), entry.getFollowsFrame()},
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
  } else if (entry.follows_frame) {
    if (entry.size == 0 || entry.size >= Payload::kLarge)
      throw_bad_frame("a payload after it is empty or large");
    following_.emplace(Partial{entry, {}, {}});
    following_->refusal = reserve(entry, following_->payload);
    piece_left_ = entry.size;
    padding_left_ = padded_size(entry.size) - entry.size;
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
    if (const auto refusal = reserve(entry, payload)) return refuse(entry, *refusal);
    std::copy(bytes.begin(), bytes.end(), payload.bytes().data());
    deliver(entry, std::move(payload));
  }
}

std::optional<std::string> LaneReader::reserve(const LaneEntry& entry, Payload& payload) const {
  const bool is_librarys_own = entry.failure != 0 || entry.kind == LaneEntry::Kind::shared;
  return reserve_payload(payload, name_of_payload(entry), entry.size,
                         is_librarys_own ? kLargestLaneFrame : payload_limit_);
}

void LaneReader::advance_piece(std::size_t count) {
  piece_left_ -= count;
  std::optional<Partial>& piece = arriving();
  piece->received += count;
  if (piece->received < piece->entry.size) return;
  Partial whole = std::move(*piece);
  piece.reset();
  if (whole.refusal) return refuse(whole.entry, *whole.refusal);
  deliver(whole.entry, std::move(whole.payload));
}

void LaneReader::deliver(const LaneEntry& entry, Payload&& payload) {
  if (entry.kind == LaneEntry::Kind::shared || entry.kind == LaneEntry::Kind::forget_segment ||
      !early_arrays_.empty()) [[unlikely]]
    return deliver_with_shared_arrays(entry, std::move(payload));
  listener_.on_message(entry, std::move(payload));
}

[[gnu::noinline]] void LaneReader::deliver_with_shared_arrays(const LaneEntry& entry, Payload&& payload) {
  using Kind = LaneEntry::Kind;
  if (entry.kind == Kind::shared) return take_shared_arrays(entry.id, payload);
  if (entry.kind == Kind::forget_segment) return shared_.forget_segment(entry.id);
  if (entry.kind == Kind::call || entry.kind == Kind::reply || entry.kind == Kind::abandon) {
    const auto arrays = early_arrays_.extract(entry.id);
    if (arrays && entry.kind != Kind::abandon) {
      payload = SharedReceiver::join(payload, arrays.mapped());
      if (payload.size() > payload_limit_)
        return listener_.on_too_large(
            entry, too_large_reason(name_of_payload(entry), payload.size(), payload_limit_));
    }
  }
  listener_.on_message(entry, std::move(payload));
}

void LaneReader::refuse(const LaneEntry& entry, const std::string& reason) {
  if (entry.kind == LaneEntry::Kind::shared) throw Error(ErrorCode::unavailable, reason);
  early_arrays_.erase(entry.id);
  listener_.on_too_large(entry, reason);
}

void LaneReader::take_shared_arrays(std::uint64_t id, const Payload& list) {
  for (ByteSpan left = list.bytes(); left.size() >= sizeof(SharedSplice);
       left = left.subspan(sizeof(SharedSplice))) {
    SharedSplice splice;
    std::memcpy(static_cast<void*>(&splice), left.data(), sizeof splice);
    while (!shared_.has_segment(splice.array.segment)) {
      shared_.add_segment(stream_.take_descriptor());
      listener_.on_descriptor_taken();
    }
    early_arrays_[id].push_back(shared_.take(splice));
  }
}

}  // namespace rollcall::detail
