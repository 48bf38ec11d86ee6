#pragma once

#include <exception>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/memory_file.h"
#include "base/mutex.h"
#include "base/settings.h"
#include "rpc/exec/trace_format.h"

namespace rollcall::detail {

/// Records one worker's timeline in a file of a fixed size, where new events take the place of the oldest.
/// The file is mapped, so all that was recorded is there even if the process is killed. Safe for any thread;
/// no other lock is taken under its own.
class Trace {
 public:
  /// Null unless ROLLCALL_TRACE names a folder. Throws invalid_argument if that cannot be written to.
  static std::shared_ptr<Trace> from_environment();

  Trace(const Setting& folder, std::uint64_t bytes);

  /// `job` is empty before the worker has joined.
  void identify(std::string_view job, std::string_view worker, int rank, int incarnation);

  /// An event without a time gets the present. Never throws.
  void record(TraceEvent event, std::string_view name) noexcept;

  /// Records nothing more, and gives back the room that was not used.
  void close();

  /// Records a wait of the application's thread for as long as it lives. The trace may be null.
  class Span {
   public:
    Span(Trace* trace, std::string name);
    Span(const Span&) = delete;
    ~Span();

   private:
    void record(TraceEvent::Edge edge) const;

    Trace* const trace_;
    const std::string name_;
    const int exceptions_ = std::uncaught_exceptions();
  };

 private:
  TraceHeader& header() ROLLCALL_REQUIRES(mutex_) { return *reinterpret_cast<TraceHeader*>(mapping_->get()); }
  std::uint32_t offset_of(std::string_view name) ROLLCALL_REQUIRES(mutex_);

  SpinMutex mutex_;
  Fd file_ ROLLCALL_GUARDED_BY(mutex_);
  std::optional<Mapping> mapping_ ROLLCALL_GUARDED_BY(mutex_);  // Empty once it is closed.
  std::map<std::string_view, std::uint32_t> offsets_
      ROLLCALL_GUARDED_BY(mutex_);  // The keys are in the file.
  std::uint32_t name_bytes_ ROLLCALL_GUARDED_BY(mutex_) = 0;
};

}  // namespace rollcall::detail
