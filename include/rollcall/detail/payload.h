#pragma once

#include <array>
#include <cstddef>
#include <cstring>
#include <memory>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

namespace rollcall::detail {

struct PayloadReferences;

/// The encoded arguments or result of a call: bytes of its own, with large arrays spliced in by reference.
/// One that has been received is flat, meaning that it has no splices, unless it has arrays in shared memory.
class Payload {
 public:
  /// An array of this many bytes is spliced instead of copied, and a payload of this many travels in pieces.
  static constexpr std::size_t kLarge = std::size_t{64} << 10;

  /// From this size on, an array or a payload is spared the copies that are only for convenience.
  static constexpr std::size_t kMedium = std::size_t{4} << 10;

  Payload() noexcept {}  // NOLINT(modernize-use-equals-default): that would let `Payload{}` zero the storage.
  [[gnu::always_inline]] Payload(Payload&& other) noexcept
      : block_(std::move(other.block_)),
        splices_(std::move(other.splices_)),
        references_(std::move(other.references_)) {
    take_rest(other);
  }
  Payload& operator=(Payload&& other) noexcept {
    block_ = std::move(other.block_);
    splices_ = std::move(other.splices_);
    references_ = std::move(other.references_);
    take_rest(other);
    return *this;
  }

  static Payload copy_of(std::span<const std::byte> bytes);
  static Payload copy_of(std::string_view text) { return copy_of(std::as_bytes(std::span(text))); }

  std::size_t size() const { return own_size_ + spliced_size_; }

  /// Adds `count` bytes at the end, for the caller to fill.
  std::byte* extend(std::size_t count) {
    if (count > capacity_ - own_size_) grow(count);
    return own() + std::exchange(own_size_, own_size_ + count);
  }

  /// Adds bytes by reference. Without an owner they are borrowed: the caller must keep them alive.
  void splice(std::span<const std::byte> bytes, std::shared_ptr<const void> owner);

  bool is_borrowed() const { return borrowed_; }

  /// Gives all that is borrowed an owner.
  void keep_alive(const std::shared_ptr<const void>& owner);

  /// Appends, to `parts`, where the bytes from `offset` to `offset + count` lie.
  void gather(std::size_t offset, std::size_t count, std::vector<std::span<const std::byte>>& parts) const;
  void copy_to(std::byte* destination, std::size_t offset, std::size_t count) const;

  /// The contiguous parts, in order. Those with an odd index are the splices, and the others may be empty.
  std::size_t part_count() const { return 2 * splices_.size() + 1; }
  std::span<const std::byte> part(std::size_t index) const {
    return splices_.empty() ? bytes() : part_among_splices(index);
  }

  /// What keeps a part alive. Null if it is borrowed, or lies inside this object.
  std::shared_ptr<const void> owner_of_part(std::size_t index) const;

  /// Copies the splices in.
  void flatten();

  /// For a result that is not written out at once. A Buffer in a small one may be changed after its handler's
  /// return.
  void flatten_if_small() {
    if (size() < kLarge) flatten();
  }

  /// What keeps alive the remote objects that the bytes refer to. Null for most payloads.
  std::shared_ptr<PayloadReferences>& references() { return references_; }
  const std::shared_ptr<PayloadReferences>& references() const { return references_; }

  // These leave out the splices.
  std::span<const std::byte> bytes() const { return {block_ ? block_.get() : inline_.data(), own_size_}; }
  std::span<std::byte> bytes() { return {own(), own_size_}; }
  std::string_view text() const { return {reinterpret_cast<const char*>(bytes().data()), own_size_}; }
  const std::shared_ptr<std::byte>& block() const { return block_; }

 private:
  static constexpr std::size_t kInline = 48;

  struct Splice {
    Splice(std::size_t position, std::span<const std::byte> array, std::shared_ptr<const void> keeper)
        : after(position), bytes(array), owner(std::move(keeper)) {}
    Splice(Splice&&) noexcept = default;

    /// The owner's deleter is user code, so a thread that must not block leaves it to another.
    ~Splice();

    std::size_t after;  // How many of the payload's own bytes come before it.
    std::span<const std::byte> bytes;
    std::shared_ptr<const void> owner;
  };

  std::byte* own() { return block_ ? block_.get() : inline_.data(); }
  void grow(std::size_t count);
  std::span<const std::byte> part_among_splices(std::size_t index) const;

  void take_rest(Payload& other) {
    if (other.own_size_ != 0) std::memcpy(inline_.data(), other.inline_.data(), kInline);
    capacity_ = std::exchange(other.capacity_, kInline);
    own_size_ = std::exchange(other.own_size_, 0);
    spliced_size_ = std::exchange(other.spliced_size_, 0);
    borrowed_ = std::exchange(other.borrowed_, false);
  }

  alignas(16) std::array<std::byte, kInline> inline_;
  // The sizes are not adjacent on purpose. Otherwise a move would load two of them with one instruction,
  // which stalls if one has just been stored.
  std::size_t capacity_ = kInline;
  std::shared_ptr<std::byte> block_;  // Replaces inline_ once that is too small.
  std::size_t own_size_ = 0;
  std::vector<Splice> splices_;
  std::size_t spliced_size_ = 0;
  std::shared_ptr<PayloadReferences> references_;
  bool borrowed_ = false;
};

}  // namespace rollcall::detail
