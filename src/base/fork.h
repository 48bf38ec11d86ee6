#pragma once

#include <rollcall/detail/process_tag.h>
#include <rollcall/error.h>

#include <atomic>
#include <memory>
#include <string_view>
#include <type_traits>

// What keeps a child of fork() away from its parent's job.
namespace rollcall::detail {

/// The error for using `what`, such as "this RRef", in a child.
Error inherited_error(std::string_view what, ErrorCode code = ErrorCode::not_initialized);

/// Ends a child that has returned from a handler or continuation, and would go on to do its parent's work.
[[noreturn]] void end_forked_task();

/// A number that changes whenever this process forks.
std::uint64_t count_forks();

/// These add a descriptor to a list, and take it off. A child closes its copies of those that are listed, so
/// that they do not keep a connection open once the parent has died. Take a descriptor off the list before
/// closing it.
void close_on_fork(int fd);
void keep_on_fork(int fd);

/// For a program whose children only ever exec, and may need its descriptors until then.
void keep_all_on_fork();

/// How many descriptors are listed, and the highest number that any has had.
int count_own_descriptors();
int highest_own_descriptor();

/// Empties a smart pointer or the like without destroying what it owns, which belongs to the parent process.
template <class Owner>
void leak(Owner& owner) {
  new Owner(std::move(owner));  // NOLINT(clang-analyzer-cplusplus.NewDeleteLeaks): that is the purpose.
}

/// One T for each process, made on first use. A child gets a new one, constructed from a pointer to its
/// parent's if T allows that, and never destroys the parent's. Safe for any thread.
template <class T>
class PerProcess {
 public:
  constexpr PerProcess() = default;
  PerProcess(const PerProcess&) = delete;
  ~PerProcess() {
    const Slot* const slot = slot_;
    if (slot != nullptr && !slot->process.is_inherited()) delete slot;
  }

  T& get() const {
    Slot* slot = slot_.load(std::memory_order_acquire);
    return slot != nullptr && !slot->process.is_inherited() ? slot->value : replace(slot);
  }

 private:
  struct Slot {
    explicit Slot(const Slot* parents) : value(make(parents != nullptr ? &parents->value : nullptr)) {}

    static T make([[maybe_unused]] const T* parents) {
      if constexpr (!std::is_aggregate_v<T> && std::is_constructible_v<T, const T*>) {
        return T(parents);
      } else {
        return T();
      }
    }

    ProcessTag process;
    T value;
  };

  [[gnu::noinline]] T& replace(Slot* old) const {
    auto made = std::make_unique<Slot>(old);
    return slot_.compare_exchange_strong(old, made.get()) ? made.release()->value : old->value;
  }

  mutable std::atomic<Slot*> slot_{nullptr};
};

/// This process's one T. It is never destroyed, because threads may outlive main().
template <class T>
T& per_process() {
  static constinit union Undying {
    constexpr Undying() : instances() {}
    ~Undying() {}  // NOLINT(modernize-use-equals-default): that would be deleted.
    PerProcess<T> instances;
  } undying;
  return undying.instances.get();
}

}  // namespace rollcall::detail
