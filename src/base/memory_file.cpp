#include "base/memory_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

namespace rollcall::detail {

Fd create_memory_file(const char* label, std::uint64_t size) {
  Fd file = checked_fd(::memfd_create(label, MFD_CLOEXEC | MFD_ALLOW_SEALING), "cannot create shared memory");
  if (::fchmod(file.get(), S_IRUSR | S_IWUSR) != 0 ||
      ::ftruncate(file.get(), static_cast<off_t>(size)) != 0 ||
      ::fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    throw SystemError("cannot set up shared memory");
  }
  return file;
}

std::uint64_t size_of_memory_file(const Fd& file) {
  struct stat status {};
  const int seals = ::fcntl(file.get(), F_GET_SEALS);
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || ::fstat(file.get(), &status) != 0)
    throw Error(ErrorCode::unavailable, "the peer's shared memory has another layout");
  return status.st_size;
}

Mapping::Mapping(std::size_t size, int protection, int flags, const Fd& file)
    : start_(static_cast<std::byte*>(::mmap(nullptr, size, protection, flags, file.get(), 0))), size_(size) {
  if (start_ == MAP_FAILED) throw SystemError("cannot map shared memory");
}

Mapping::~Mapping() { ::munmap(start_, size_); }

}  // namespace rollcall::detail
