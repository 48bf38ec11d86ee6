#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <string>

#include "base/system.h"

namespace rollcall::test {

// What a chaos_worker can be told on its standard input. Any other character breaks one of its connections.
inline constexpr char kResetStore = '~';    ///< Resets its connections to the store.
inline constexpr char kCallEveryone = '{';  ///< This and the rest are for an elastic job.
inline constexpr char kLeave = '|';
inline constexpr char kShutDown = '}';

/// What became of every call of a chaos job. All its processes map one file, so a kill erases nothing.
struct Ledger {
  enum class Fate : std::uint8_t { unused, pending, acknowledged, wrong_result, refused, failed };

  struct Entry {
    std::atomic<Fate> fate;
    std::atomic<std::uint8_t> runs;
    std::atomic<std::uint8_t> caller;  ///< Its rank, or in an elastic job the test's number for its process.

    // As the caller knew them.
    std::atomic<std::uint8_t> caller_incarnation;
    std::atomic<std::uint8_t> callee_incarnation;

    // The same two as the handler knew them.
    std::atomic<std::uint8_t> seen_incarnation;
    std::atomic<std::uint8_t> runner_incarnation;
  };

  /// A new file is an empty ledger.
  static std::shared_ptr<Ledger> open(const std::string& path) {
    const detail::Fd file =
        detail::checked_fd(::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600), path);
    if (::ftruncate(file.get(), sizeof(Ledger)) != 0) throw detail::SystemError(path);
    void* const memory = ::mmap(nullptr, sizeof(Ledger), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
    if (memory == MAP_FAILED) throw detail::SystemError(path);
    return {static_cast<Ledger*>(memory), [](Ledger* ledger) { ::munmap(ledger, sizeof(Ledger)); }};
  }

  std::atomic<std::uint32_t> calls;
  std::array<Entry, 1 << 16> entries;
};

}  // namespace rollcall::test
