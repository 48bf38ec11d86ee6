#pragma once

#include <array>
#include <cstdint>

// The few types and constants of the PMIx standard's ABI that pmix.cpp uses.
//
// They are declared here instead of taken from pmix.h, because a rollcall that was built on a machine without
// PMIx must still run under mpirun elsewhere. Where pmix.h is installed, tests/rendezvous/pmix_abi_check.cpp
// compares each of them with it.
namespace rollcall::detail {

/// pmix_status_t, and PMIX_SUCCESS.
using PmixStatus = int;
inline constexpr PmixStatus kPmixSuccess = 0;

/// pmix_proc_t.
struct PmixProcess {
  std::array<char, 256> nspace{};
  std::uint32_t rank = 0;
};

/// pmix_value_t, of whose union only the string is used.
struct PmixValue {
  std::uint16_t type = 0;
  char* string = nullptr;
  std::array<char, 16> rest_of_union{};
};

inline constexpr std::uint16_t kPmixString = 3;      ///< PMIX_STRING.
inline constexpr std::uint8_t kPmixGlobalScope = 3;  ///< PMIX_GLOBAL.

}  // namespace rollcall::detail
