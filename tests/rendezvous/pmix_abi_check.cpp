// Compiles only if the library's own declarations of PMIx's types agree with the installed pmix.h.

#include <pmix.h>

#include <cstddef>
#include <type_traits>

#include "rendezvous/pmix_abi.h"

namespace rollcall::detail {

static_assert(std::is_same_v<PmixStatus, pmix_status_t> && kPmixSuccess == PMIX_SUCCESS);

static_assert(sizeof(PmixProcess) == sizeof(pmix_proc_t) && alignof(PmixProcess) == alignof(pmix_proc_t));
static_assert(offsetof(PmixProcess, nspace) == offsetof(pmix_proc_t, nspace));
static_assert(offsetof(PmixProcess, rank) == offsetof(pmix_proc_t, rank));
static_assert(std::is_same_v<decltype(PmixProcess::rank), pmix_rank_t>);

static_assert(sizeof(PmixValue) == sizeof(pmix_value_t) && alignof(PmixValue) == alignof(pmix_value_t));
static_assert(offsetof(PmixValue, type) == offsetof(pmix_value_t, type));
static_assert(offsetof(PmixValue, string) == offsetof(pmix_value_t, data.string));
static_assert(std::is_same_v<decltype(PmixValue::type), pmix_data_type_t>);

static_assert(kPmixString == PMIX_STRING);
static_assert(std::is_same_v<decltype(kPmixGlobalScope), const pmix_scope_t> &&
              kPmixGlobalScope == PMIX_GLOBAL);

}  // namespace rollcall::detail
