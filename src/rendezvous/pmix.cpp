// PMIx, which Open MPI's launcher speaks. Its library is loaded only when that launcher is in use.

#include <dlfcn.h>
#include <unistd.h>

#include <array>
#include <cstdint>
#include <cstdlib>

#include "base/system.h"
#include "base/text.h"
#include "rendezvous/announce.h"

namespace rollcall::detail {
namespace {

// The parts of the PMIx standard's ABI that are used here.
struct PmixProcess {
  std::array<char, 256> job{};
  std::uint32_t rank = 0;
};

struct PmixValue {
  std::uint16_t type = 0;
  char* text = nullptr;
  std::array<char, 16> rest_of_union{};
};

constexpr std::uint16_t kPmixString = 3;
constexpr std::uint8_t kPmixGlobalScope = 3;
constexpr const char* kPmixKey = "rollcall.master";

void* load_pmix() {
  // Its plug-ins look for its symbols globally. It is never unloaded, as it keeps a thread.
  void* library = ::dlopen("libpmix.so.2", RTLD_NOW | RTLD_GLOBAL);
  if (library == nullptr) throw Error(ErrorCode::unavailable, ::dlerror());
  return library;
}

template <class... Arguments>
void call_pmix(const char* name, Arguments... arguments) {
  static void* const library = load_pmix();
  const auto function = reinterpret_cast<int (*)(Arguments...)>(::dlsym(library, name));
  if (function == nullptr) throw Error(ErrorCode::unavailable, concat("libpmix has no ", name));
  const int status = function(arguments...);
  if (status != 0) throw Error(ErrorCode::unavailable, concat(name, " failed with status ", status));
}

constexpr const void* kPmixNoList = nullptr;
constexpr std::size_t kPmixNoItems = 0;

// mpirun reports a process that exits without this, and MPI_Init fails after it, so it runs at exit.
void sign_off_pmix() {
  static const pid_t process = ::getpid();
  std::atexit([] {
    try {
      if (process == ::getpid()) call_pmix("PMIx_Finalize", kPmixNoList, kPmixNoItems);
    } catch (const Error&) {
      return;
    }
  });
}

}  // namespace

std::string exchange_through_pmix(const std::optional<std::string>& text) {
  PmixProcess process;
  call_pmix("PMIx_Init", &process, kPmixNoList, kPmixNoItems);
  if (text) {
    std::string copy = *text;
    PmixValue value{.type = kPmixString, .text = copy.data()};
    call_pmix("PMIx_Put", kPmixGlobalScope, kPmixKey, &value);
    call_pmix("PMIx_Commit");
  }
  call_pmix("PMIx_Fence", kPmixNoList, kPmixNoItems, kPmixNoList, kPmixNoItems);
  sign_off_pmix();
  if (text) return *text;

  process.rank = 0;
  PmixValue* value = nullptr;
  call_pmix("PMIx_Get", &process, kPmixKey, kPmixNoList, kPmixNoItems, &value);
  if (value == nullptr || value->type != kPmixString || value->text == nullptr) {
    throw Error(ErrorCode::unavailable, "PMIx_Get returned no text");
  }
  std::string result = value->text;
  std::free(value->text);
  std::free(value);
  return result;
}

}  // namespace rollcall::detail
