#include "rpc/transports/shm_region.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>

#include "base/system.h"

namespace rollcall::detail {
namespace {

// One byte with one descriptor attached.
struct DescriptorMessage {
  DescriptorMessage() {
    header.msg_iov = &vector;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = control.size();
  }
  DescriptorMessage(const DescriptorMessage&) = delete;

  char byte = 0;
  iovec vector{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{};
};

MappedRegion map_region(const Fd& memory) {
  void* const start = ::mmap(nullptr, sizeof(ShmRegion), PROT_READ | PROT_WRITE, MAP_SHARED, memory.get(), 0);
  if (start == MAP_FAILED) throw SystemError("cannot map shared memory");
  ::madvise(start, sizeof(ShmRegion), MADV_DONTFORK);
  return MappedRegion(static_cast<ShmRegion*>(start));
}

}  // namespace

void UnmapRegion::operator()(ShmRegion* region) const { ::munmap(region, sizeof(ShmRegion)); }

int peer_process(int socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0)
    throw SystemError("cannot identify a peer");
  if (peer.uid != ::geteuid()) throw Error(ErrorCode::unavailable, "memory is not shared with another user");
  return peer.pid;
}

MappedRegion send_new_region(int socket) {
  const Fd memory = checked_fd(::memfd_create("rollcall-lane", MFD_CLOEXEC | MFD_ALLOW_SEALING),
                               "cannot create shared memory");
  // Sealed, because touching memory that the peer had truncated would raise SIGBUS.
  if (::fchmod(memory.get(), S_IRUSR | S_IWUSR) != 0 || ::ftruncate(memory.get(), sizeof(ShmRegion)) != 0 ||
      ::fcntl(memory.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    throw SystemError("cannot set up shared memory");
  }
  MappedRegion region = map_region(memory);
  region->version = ShmRegion::kVersion;
  std::memcpy(&region->cookie, random_bytes(sizeof region->cookie).data(), sizeof region->cookie);

  DescriptorMessage message;
  cmsghdr* const attachment = CMSG_FIRSTHDR(&message.header);
  attachment->cmsg_level = SOL_SOCKET;
  attachment->cmsg_type = SCM_RIGHTS;
  attachment->cmsg_len = CMSG_LEN(sizeof(int));
  const int fd = memory.get();
  std::memcpy(CMSG_DATA(attachment), &fd, sizeof fd);
  if (::sendmsg(socket, &message.header, MSG_NOSIGNAL) != 1)
    throw SystemError("cannot pass on shared memory");
  return region;
}

MappedRegion receive_region(int socket) {
  DescriptorMessage message;
  const bool received = ::recvmsg(socket, &message.header, MSG_CMSG_CLOEXEC) == 1;
  const cmsghdr* const attachment = received ? CMSG_FIRSTHDR(&message.header) : nullptr;
  if (attachment == nullptr || attachment->cmsg_type != SCM_RIGHTS ||
      attachment->cmsg_len < CMSG_LEN(sizeof(int))) {
    throw Error(ErrorCode::unavailable, "no shared memory arrived; one side may be out of file descriptors");
  }
  int fd = -1;
  std::memcpy(&fd, CMSG_DATA(attachment), sizeof fd);
  const Fd memory(fd);
  struct stat status {};
  const int seals = ::fcntl(fd, F_GET_SEALS);
  if (::fstat(fd, &status) == 0 && status.st_size == sizeof(ShmRegion) && seals > 0 &&
      (seals & F_SEAL_SHRINK) != 0) {
    MappedRegion region = map_region(memory);
    if (region->version == ShmRegion::kVersion) return region;
  }
  throw Error(ErrorCode::unavailable, "the peer's shared memory has another layout");
}

}  // namespace rollcall::detail
