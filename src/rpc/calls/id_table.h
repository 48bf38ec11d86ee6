#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <unordered_map>
#include <utility>

namespace rollcall::detail {

/// Pointers to the open calls of one connection, by id. Ids count upwards, so most have a slot to themselves
/// in a small array, and only the rest allocate.
template <class Pointer>
class IdTable {
 public:
  std::size_t size() const { return size_; }

  /// Does nothing if the id is in use.
  void add(std::uint64_t id, Pointer pointer) {
    if (contains(id)) return;
    Slot& slot = slots_[id % slots_.size()];
    if (slot.pointer) {
      overflow_.emplace(id, std::move(pointer));
    } else {
      slot = {id, std::move(pointer)};
    }
    ++size_;
  }

  /// Null if there is no such call.
  auto* find(std::uint64_t id) const {
    const Slot& slot = slots_[id % slots_.size()];
    if (slot.pointer && slot.id == id) return &*slot.pointer;
    const auto found = overflow_.empty() ? overflow_.end() : overflow_.find(id);
    return found != overflow_.end() ? &*found->second : nullptr;
  }

  /// A copy of the pointer to a call that is there.
  Pointer share(std::uint64_t id) const {
    const Slot& slot = slots_[id % slots_.size()];
    return slot.pointer && slot.id == id ? slot.pointer : overflow_.at(id);
  }

  bool contains(std::uint64_t id) const { return find(id) != nullptr; }

  /// Removes and returns it, or else returns null.
  Pointer take(std::uint64_t id) {
    Slot& slot = slots_[id % slots_.size()];
    Pointer taken{};
    if (slot.pointer && slot.id == id) {
      std::swap(taken, slot.pointer);
    } else if (auto node = overflow_.extract(id)) {
      taken = std::move(node.mapped());
    }
    if (taken) --size_;
    return taken;
  }

  /// In no order. `visit` must not change the table.
  template <class Visit>
  void for_each(Visit visit) const {
    for (const Slot& slot : slots_) {
      if (slot.pointer) visit(slot.pointer);
    }
    for (const auto& [id, pointer] : overflow_) visit(pointer);
  }

 private:
  struct Slot {
    std::uint64_t id = 0;
    Pointer pointer{};
  };

  std::array<Slot, 256> slots_;
  std::unordered_map<std::uint64_t, Pointer> overflow_;
  std::size_t size_ = 0;
};

}  // namespace rollcall::detail
