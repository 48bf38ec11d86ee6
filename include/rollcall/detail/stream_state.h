#pragma once

#include <rollcall/detail/future_state.h>

#include <coroutine>
#include <exception>
#include <memory>

// What stands behind Stream and Channel. Items are kept encoded, so none of it depends on their type.
namespace rollcall {

class Reader;
class Writer;

namespace detail {

class ChannelQueue;
class Generator;
class StreamReader;

/// An item that is about to be encoded.
struct ItemToWrite {
  const void* item;
  void (*write)(Writer& out, const void* item);
};

/// Where the next item is to be decoded to: an empty std::optional, which stays empty at the stream's end.
struct PlaceForItem {
  void* place;
  void (*read)(Reader& in, void* place);
};

// The consumer's side.
void read_item(StreamReader& reader, PlaceForItem into);
void read_item_later(const std::shared_ptr<StreamReader>& reader, const std::shared_ptr<LocalState>& state,
                     PlaceForItem into);
void cancel_stream(StreamReader& reader);

/// The stream that a call has opened, given a reader of the call's result.
std::shared_ptr<StreamReader> opened_stream(Reader& result);

/// What the promise of every coroutine that returns a Stream has.
class GeneratorBase {
 public:
  /// What a co_yield awaits. It suspends the coroutine if no more items are wanted for now.
  struct Pause {
    bool await_ready() const noexcept { return may_go_on; }
    bool await_suspend(std::coroutine_handle<>) const noexcept { return promise.pause(); }
    void await_resume() const noexcept {}

    GeneratorBase& promise;
    bool may_go_on;
  };

  struct End : std::suspend_always {
    void await_suspend(std::coroutine_handle<>) const noexcept { promise.finish(); }

    GeneratorBase& promise;
  };

  std::suspend_always initial_suspend() const { return {}; }
  End final_suspend() noexcept { return {{}, *this}; }
  void return_void() const {}
  void unhandled_exception() { failure_ = std::current_exception(); }
  void resume_when_done(const std::shared_ptr<FutureState>& awaited, std::coroutine_handle<> coroutine);

 protected:
  std::shared_ptr<StreamReader> open(std::coroutine_handle<> coroutine);
  Pause yield(ItemToWrite item);

 private:
  bool pause() noexcept;
  void finish() noexcept;

  std::shared_ptr<Generator> generator_;
  std::exception_ptr failure_;
};

/// What the copies of a Channel share.
class ChannelState {
 public:
  ChannelState();
  ChannelState(const ChannelState&) = delete;
  ~ChannelState();

  std::shared_ptr<StreamReader> open();
  bool push(ItemToWrite item);
  void close();
  void fail(std::exception_ptr failure);

 private:
  ChannelQueue& queue() const;

  const ProcessTag process_;
  std::shared_ptr<ChannelQueue> queue_;
};

}  // namespace detail
}  // namespace rollcall
