#pragma once

#include <rollcall/store.h>

#include <optional>

#include "membership/records.h"
#include "membership/view.h"

namespace rollcall::detail {

/// What a store holds of the job that was last announced in it.
struct StoredJob {
  /// The record of the rank 0 that founded the job, which may have gone since.
  Member announcement;

  /// Null until the founders have all joined, and once the job's keys are gone. Its own_rank is -1.
  std::shared_ptr<const View> view;
};

/// For the tools that look at a job from outside. It writes nothing, and blocks for a few requests. It gives
/// nothing if no job has been announced. Throws the store's errors, and `unavailable` on malformed records.
std::optional<StoredJob> read_stored_job(Store& store);

}  // namespace rollcall::detail
