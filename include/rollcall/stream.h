#pragma once

#include <rollcall/coroutine.h>
#include <rollcall/detail/signature.h>
#include <rollcall/detail/stream_state.h>

#include <cstddef>
#include <iterator>
#include <optional>

namespace rollcall {
namespace detail {

template <class T>
ItemToWrite item_to_write(const T& item) {
  return {std::addressof(item),
          [](Writer& out, const void* value) { out.write(*static_cast<const T*>(value)); }};
}

template <class T>
PlaceForItem place_for_item(std::optional<T>& item) {
  return {&item,
          [](Reader& in, void* place) { static_cast<std::optional<T>*>(place)->emplace(in.read<T>()); }};
}

}  // namespace detail

/// A series of items that a function returns, for one consumer. Items come in order, each once, and then the
/// end or a failure. Copies are handles to the same stream, and safe for any thread.
///
/// A function that returns a Stream may be a *generator*: a coroutine that uses co_yield, and may co_await a
/// Future. For a remote caller it runs on pool threads, a bounded way ahead, and holds no thread while it is
/// suspended. Called directly, it runs only when an item is asked for, at first on the thread that asks.
template <class T>
class Stream {
  static_assert(detail::can_travel<false, T>(),
                "rollcall: a Stream's items need ROLLCALL_FIELDS or a Codec, and cannot be views or streams");

 public:
  using value_type = T;

  /// Reads as a range-based for loop does. Advancing blocks, and throws the stream's failure.
  class Iterator {
   public:
    using value_type = T;
    using difference_type = std::ptrdiff_t;

    explicit Iterator(Stream stream) : stream_(std::move(stream)) { ++*this; }

    T& operator*() const { return *item_; }
    T* operator->() const { return std::addressof(*item_); }
    bool operator==(std::default_sentinel_t) const { return !item_; }
    void operator++(int) { ++*this; }

    Iterator& operator++() {
      item_.reset();
      detail::read_item(*stream_.reader(), detail::place_for_item(item_));
      return *this;
    }

   private:
    Stream stream_;
    mutable std::optional<T> item_;
  };

  // NOLINTNEXTLINE(readability-identifier-naming): the language gives it this name.
  struct promise_type : detail::GeneratorBase {
    Stream get_return_object() {
      return Stream(open(std::coroutine_handle<promise_type>::from_promise(*this)));
    }
    Pause yield_value(const T& item) { return yield(detail::item_to_write(item)); }
  };

  /// An empty handle. Using it throws invalid_argument.
  Stream() = default;
  explicit Stream(std::shared_ptr<detail::StreamReader> reader) : reader_(std::move(reader)) {}

  bool valid() const { return reader_ != nullptr; }

  /// The next item, or nothing at the end. It does not wait for a remote producer or a channel. Several may
  /// be pending, and get their items in order; one that is cancelled or dropped while it is pending takes
  /// none.
  Future<std::optional<T>> next() const {
    const auto state = std::make_shared<detail::ValueState<std::optional<T>>>();
    detail::read_item_later(reader(), state, detail::place_for_item(state->value_to_fill()));
    return Future<std::optional<T>>(state);
  }

  /// begin() blocks for the next item, and takes it. So a second loop goes on where the first has stopped.
  Iterator begin() const { return Iterator(*this); }
  std::default_sentinel_t end() const { return {}; }

  /// Stops the producer, without waiting for it. From then on reads fail as `cancelled`, unless the stream
  /// had been read to its end. Dropping the last handle cancels too.
  void cancel() const { detail::cancel_stream(*reader()); }

  /// For the library's own use.
  const std::shared_ptr<detail::StreamReader>& reader() const {
    if (!reader_) detail::throw_empty_handle("Stream");
    return reader_;
  }

 private:
  std::shared_ptr<detail::StreamReader> reader_;
};

/// Feeds a Stream from ordinary code. Copies share it, and are safe for any thread. If the last is dropped
/// without close() or fail(), the stream fails, so that a producer that gave up does not look finished.
template <class T>
class Channel {
 public:
  /// The consumer's end. Throws invalid_argument if it has been taken already.
  Stream<T> stream() const { return Stream<T>(state().open()); }

  /// Encodes an item, and first blocks while the consumer is too far behind. False, with the item dropped,
  /// once the stream is cancelled. Throws invalid_argument after close() or fail(), and what the item's Codec
  /// throws.
  bool push(const T& item) const { return state().push(detail::item_to_write(item)); }

  /// These end the stream after the items that have been pushed. Only the first call of either counts.
  void close() const { state().close(); }
  void fail(std::exception_ptr failure) const { state().fail(std::move(failure)); }

 private:
  detail::ChannelState& state() const {
    if (!state_) detail::throw_empty_handle("Channel");
    return *state_;
  }

  std::shared_ptr<detail::ChannelState> state_ = std::make_shared<detail::ChannelState>();
};

template <class T>
inline constexpr bool detail::kIsStream<Stream<T>> = true;

/// It has no encode(), because a stream can only be the whole result of a call.
template <class T>
struct Codec<Stream<T>> {
  static std::string describe() { return detail::describe_as("stream", {detail::describe<T>()}); }
  static Stream<T> decode(Reader& in) { return Stream<T>(detail::opened_stream(in)); }
};

}  // namespace rollcall
