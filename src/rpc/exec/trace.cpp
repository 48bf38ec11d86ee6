#include "rpc/exec/trace.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "base/clock.h"
#include "base/text.h"

namespace rollcall::detail {
namespace {

constexpr std::uint64_t kDefaultTraceBytes = std::uint64_t{16} << 20;
constexpr std::size_t kLongestTraceName = 512;

template <std::size_t kSize>
void set_text(std::array<char, kSize>& field, std::string_view text) {
  field = {};
  text.copy(field.data(), kSize);
}

// A time namespace has a monotonic clock of its own.
std::string identify_clock() {
  std::string boot;
  std::getline(std::ifstream("/proc/sys/kernel/random/boot_id"), boot);
  struct stat times {};
  ::stat("/proc/self/ns/time", &times);
  return concat(boot.empty() ? host_name() : boot, '/', times.st_ino);
}

}  // namespace

std::shared_ptr<Trace> Trace::from_environment() {
  const auto folder = read_variable("ROLLCALL_TRACE");
  if (!folder) return nullptr;
  const auto size = read_variable("ROLLCALL_TRACE_BYTES");
  const std::uint64_t bytes = size ? size->as_size() : kDefaultTraceBytes;
  if (bytes < 2 * kTraceNameBytes) size->reject("must be at least 512KiB");
  return std::make_shared<Trace>(*folder, bytes);
}

Trace::Trace(const Setting& folder, std::uint64_t bytes) {
  std::error_code ignored;  // A failure shows when the file is made.
  std::filesystem::create_directories(folder.value, ignored);
  const std::string path =
      concat(folder.value, '/', host_name(), '-', ::getpid(), '-', to_hex(random_bytes(4)), kTracePartEnding);
  file_ = Fd(::open(path.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  // The room is taken now, since writing to a mapping on a full disk raises SIGBUS.
  if (const int number = file_ ? ::posix_fallocate(file_.get(), 0, static_cast<off_t>(bytes)) : errno;
      number != 0) {
    if (file_) ::unlink(path.c_str());
    folder.reject(
        SystemError(concat("must be a folder with room for a file of ", bytes, " bytes"), number).what());
  }
  TraceHeader first{
      .pid = ::getpid(),
      .wall_offset =
          (std::chrono::system_clock::now().time_since_epoch() - Clock::now().time_since_epoch()).count(),
      .capacity = (bytes - kTraceRingOffset) / sizeof(TraceEvent)};
  set_text(first.magic, kTraceMagic);
  set_text(first.clock, identify_clock());
  set_text(first.host, host_name());
  std::memcpy(mapping_.emplace(bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file_).get(), &first, sizeof first);
  offset_of("(too many names)");
}

void Trace::identify(std::string_view job, std::string_view worker, int rank, int incarnation) {
  const SpinMutexLock lock(mutex_);
  if (!mapping_) return;
  set_text(header().job, job);
  set_text(header().worker, worker);
  header().rank = rank;
  header().incarnation = incarnation;
}

// The first name stands in for those that there is no room for.
std::uint32_t Trace::offset_of(std::string_view name) {
  name = name.substr(0, kLongestTraceName);
  if (const auto found = offsets_.find(name); found != offsets_.end()) return found->second;
  if (name_bytes_ + name.size() >= kTraceNameBytes) return 0;
  char* const place = reinterpret_cast<char*>(mapping_->get()) + sizeof(TraceHeader) + name_bytes_;
  offsets_.emplace(std::string_view(place, name.copy(place, name.size())), name_bytes_);
  return std::exchange(name_bytes_, name_bytes_ + name.size() + 1);
}

void Trace::record(TraceEvent event, std::string_view name) noexcept try {
  if (event.time == 0) event.time = Clock::now().time_since_epoch().count();
  const SpinMutexLock lock(mutex_);
  if (!mapping_) return;
  event.name = offset_of(name);
  const std::uint64_t count = header().count;
  std::memcpy(mapping_->get() + kTraceRingOffset + count % header().capacity * sizeof event, &event,
              sizeof event);
  std::atomic_ref(header().count).store(count + 1, std::memory_order_release);
} catch (const std::bad_alloc&) {
  return;
}

void Trace::close() {
  SpinMutexLock lock(mutex_);
  if (!mapping_) return;
  const std::uint64_t events = std::min(header().count, header().capacity);
  offsets_.clear();
  mapping_.reset();
  const Fd file = std::move(file_);
  lock.unlock();
  [[maybe_unused]] const int ignored =
      ::ftruncate(file.get(), static_cast<off_t>(kTraceRingOffset + events * sizeof(TraceEvent)));
}

Trace::Span::Span(Trace* trace, std::string name) : trace_(trace), name_(std::move(name)) {
  record(TraceEvent::Edge::begin);
}

Trace::Span::~Span() {
  record(std::uncaught_exceptions() > exceptions_ ? TraceEvent::Edge::failure : TraceEvent::Edge::end);
}

void Trace::Span::record(TraceEvent::Edge edge) const {
  if (trace_ != nullptr)
    trace_->record(
        {.id = reinterpret_cast<std::uintptr_t>(this), .kind = TraceEvent::Kind::wait, .edge = edge}, name_);
}

}  // namespace rollcall::detail
