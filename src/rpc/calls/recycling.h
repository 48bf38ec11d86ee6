#pragma once

#include <rollcall/detail/sanitizers.h>

#include <cstddef>
#include <memory>
#include <new>
#include <utility>

namespace rollcall::detail {

/// Keeps the memory of a thread's last calls for its next ones. malloc does so for only seven, and a burst of
/// calls is longer than that.
template <class T>
class RecyclingAllocator {
 public:
  using value_type = T;

  RecyclingAllocator() = default;
  template <class Other>
  RecyclingAllocator(const RecyclingAllocator<Other>&) {}

  T* allocate(std::size_t count) {
    Spares& spares = thread_spares;
    if (count != 1 || spares.first == nullptr) return static_cast<T*>(::operator new(count * sizeof(T)));
    ++spares.room;
    return reinterpret_cast<T*>(std::exchange(spares.first, spares.first->next));
  }

  void deallocate(T* memory, std::size_t count) {
    Spares& spares = thread_spares;
    if (!spares.has_keeper) open_spares();
    if (count != 1 || spares.room == 0) return ::operator delete(memory);
    --spares.room;
    spares.first = new (memory) Spare{spares.first};
  }

  bool operator==(const RecyclingAllocator&) const = default;

 private:
#if ROLLCALL_DETAIL_ASAN
  static constexpr int kMostSpares = 0;  // Reuse would hide a use after free.
#else
  static constexpr int kMostSpares = 256;
#endif

  struct Spare {
    Spare* next;
  };

  // A thread's free list. It has no destructor, so that it stays usable while thread-locals are being
  // destroyed; a Keeper frees its memory instead.
  struct Spares {
    Spare* first = nullptr;
    int room = 0;
    bool has_keeper = false;
  };

  struct Keeper {
    ~Keeper() {
      Spares& spares = thread_spares;
      spares.room = 0;
      while (spares.first != nullptr) ::operator delete(std::exchange(spares.first, spares.first->next));
    }
  };

  static void open_spares() {
    [[maybe_unused]] thread_local const Keeper keeper;
    thread_spares = {nullptr, kMostSpares, true};
  }

  static inline thread_local constinit Spares thread_spares{nullptr, 0, false};
};

template <class T, class... Arguments>
std::shared_ptr<T> make_recycled(Arguments&&... arguments) {
  return std::allocate_shared<T>(RecyclingAllocator<T>(), std::forward<Arguments>(arguments)...);
}

}  // namespace rollcall::detail
