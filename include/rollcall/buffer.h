#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>
#include <type_traits>
#include <utility>

namespace rollcall {
namespace detail {

inline constexpr std::size_t kBlockAlignment = 64;

/// Memory for `count` elements of `size` bytes, not zero-filled. It is aligned to 16, and from 1 KiB on to
/// kBlockAlignment. Large blocks are recycled.
std::shared_ptr<std::byte> allocate_block(std::size_t count, std::size_t size = 1);

/// The same, but always aligned to kBlockAlignment.
std::shared_ptr<std::byte> allocate_aligned_block(std::size_t bytes);

/// The same in shared memory, unless it is under 64 KiB.
std::shared_ptr<std::byte> allocate_shared_block(std::size_t count, std::size_t size = 1);

}  // namespace detail

/// A reference-counted array that travels without being copied. Copies share the elements, which must not be
/// written to once the buffer has been sent or returned.
template <class T>
class Buffer {
  static_assert(std::is_trivially_copyable_v<T> && alignof(T) <= 16, "a Buffer holds plain values");

 public:
  using value_type = T;

  Buffer() = default;

  /// The elements are not zero-filled.
  explicit Buffer(std::size_t size) : size_(size) {
    std::shared_ptr<std::byte> block = detail::allocate_block(size, sizeof(T));
    T* const first = reinterpret_cast<T*>(block.get());
    elements_ = std::shared_ptr<T>(std::move(block), first);
  }

  Buffer(const Buffer&) = default;
  Buffer(Buffer&& other) noexcept
      : elements_(std::move(other.elements_)), size_(std::exchange(other.size_, 0)) {}
  Buffer& operator=(Buffer other) noexcept {
    std::swap(elements_, other.elements_);
    std::swap(size_, other.size_);
    return *this;
  }

  /// A buffer that reaches workers on this host without any copy: they map its pages, copy-on-write. So it
  /// must never be written to again once it has been sent, even after the call has ended. The elements are
  /// not zero-filled. Throws `unavailable` if the system gives no shared memory.
  static Buffer shared(std::size_t size) {
    const std::shared_ptr<std::byte> block = detail::allocate_shared_block(size, sizeof(T));
    return adopt({reinterpret_cast<const T*>(block.get()), size}, block);
  }

  static Buffer copy_of(std::span<const T> elements) {
    Buffer buffer(elements.size());
    std::copy(elements.begin(), elements.end(), buffer.begin());
    return buffer;
  }

  /// Shares memory that `owner` keeps alive. The owner is released with the last copy, on any thread.
  static Buffer adopt(std::span<const T> elements, const std::shared_ptr<const void>& owner) {
    Buffer buffer;
    buffer.elements_ = std::shared_ptr<T>(owner, const_cast<T*>(elements.data()));
    buffer.size_ = elements.size();
    return buffer;
  }

  T* data() { return elements_.get(); }
  const T* data() const { return elements_.get(); }
  std::size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }

  // Being a contiguous range is what lets it convert to a std::span.
  T* begin() { return data(); }
  T* end() { return data() + size_; }
  const T* begin() const { return data(); }
  const T* end() const { return data() + size_; }

  T& operator[](std::size_t index) { return data()[index]; }
  const T& operator[](std::size_t index) const { return data()[index]; }

  /// Keeps the elements alive.
  std::shared_ptr<const void> owner() const { return elements_; }

 private:
  std::shared_ptr<T> elements_;
  std::size_t size_ = 0;
};

}  // namespace rollcall
