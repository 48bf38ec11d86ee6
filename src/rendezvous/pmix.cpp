// PMIx, which Open MPI's launcher speaks. Its library is loaded only when that launcher is in use.

#include <dlfcn.h>
#include <unistd.h>

#include <cstdlib>

#include "base/settings.h"
#include "base/system.h"
#include "base/text.h"
#include "rendezvous/announce.h"
#include "rendezvous/pmix_abi.h"

namespace rollcall::detail {
namespace {

constexpr const char* kPmixKey = "rollcall.master";

void* load_pmix() {
  // Global, because its plug-ins look up its symbols there. It is never unloaded, since it runs a thread.
  constexpr int kFlags = RTLD_NOW | RTLD_GLOBAL;
  constexpr const char* kName = "libpmix.so.2";
  void* library = ::dlopen(kName, kFlags | RTLD_NOLOAD);
  // An Open MPI 5 that is loaded later would be given this library too, so its own is preferred to the
  // system's.
  if (const auto folder = read_variable("OMPI_LIBDIR_LOC"); folder && library == nullptr)
    library = ::dlopen(concat(folder->value, '/', kName).c_str(), kFlags);
  if (library == nullptr) library = ::dlopen(kName, kFlags);
  if (library == nullptr) throw Error(ErrorCode::unavailable, ::dlerror());
  return library;
}

template <class... Arguments>
void call_pmix(const char* name, Arguments... arguments) {
  static void* const library = load_pmix();
  const auto function = reinterpret_cast<PmixStatus (*)(Arguments...)>(::dlsym(library, name));
  if (function == nullptr) throw Error(ErrorCode::unavailable, concat("libpmix has no ", name));
  const PmixStatus status = function(arguments...);
  if (status != kPmixSuccess)
    throw Error(ErrorCode::unavailable, concat(name, " failed with status ", status));
}

// An empty array argument: its pointer and its length.
constexpr const void* kPmixNoList = nullptr;
constexpr std::size_t kPmixNoItems = 0;

// mpirun reports an error for a process that exits without PMIx_Finalize. A later MPI_Init decides when to
// call it: Open MPI 5 fails if PMIx is still initialised, and Open MPI 4 if it has been finalized.
void finalize_pmix() {
  if (read_variable("PRTE_LAUNCHED")) return call_pmix("PMIx_Finalize", kPmixNoList, kPmixNoItems);
  static const pid_t process = ::getpid();
  std::atexit([] {
    try {
      if (process == ::getpid()) call_pmix("PMIx_Finalize", kPmixNoList, kPmixNoItems);
    } catch (const Error&) {
      return;
    }
  });
}

std::string get_text_of_rank_zero(PmixProcess process) {
  process.rank = 0;
  PmixValue* value = nullptr;
  call_pmix("PMIx_Get", &process, kPmixKey, kPmixNoList, kPmixNoItems, &value);
  if (value == nullptr || value->type != kPmixString || value->string == nullptr) {
    throw Error(ErrorCode::unavailable, "PMIx_Get returned no text");
  }
  std::string result = value->string;
  std::free(value->string);
  std::free(value);
  return result;
}

}  // namespace

std::string exchange_through_pmix(const std::optional<std::string>& text) {
  PmixProcess process;
  call_pmix("PMIx_Init", &process, kPmixNoList, kPmixNoItems);
  if (text) {
    std::string copy = *text;
    PmixValue value{.type = kPmixString, .string = copy.data()};
    call_pmix("PMIx_Put", kPmixGlobalScope, kPmixKey, &value);
    call_pmix("PMIx_Commit");
  }
  call_pmix("PMIx_Fence", kPmixNoList, kPmixNoItems, kPmixNoList, kPmixNoItems);
  std::string result = text ? *text : get_text_of_rank_zero(process);
  finalize_pmix();
  return result;
}

}  // namespace rollcall::detail
