#include "rpc/transports/shm_region.h"

#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstring>

#include "base/memory_file.h"

namespace rollcall::detail {
namespace {

// A few bytes with one descriptor attached.
struct DescriptorMessage {
  DescriptorMessage() {
    header.msg_iov = &vector;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = control.size();
  }
  DescriptorMessage(const DescriptorMessage&) = delete;

  std::array<char, 64> bytes{};
  iovec vector{bytes.data(), bytes.size()};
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

bool send_descriptor(int socket, int descriptor) {
  DescriptorMessage message;
  cmsghdr* const attachment = CMSG_FIRSTHDR(&message.header);
  attachment->cmsg_level = SOL_SOCKET;
  attachment->cmsg_type = SCM_RIGHTS;
  attachment->cmsg_len = CMSG_LEN(sizeof(int));
  std::memcpy(CMSG_DATA(attachment), &descriptor, sizeof descriptor);
  message.vector.iov_len = 1;
  return ::sendmsg(socket, &message.header, MSG_NOSIGNAL | MSG_DONTWAIT) == 1;
}

ssize_t receive_descriptor(int socket, Fd& descriptor) {
  DescriptorMessage message;
  const ssize_t got = ::recvmsg(socket, &message.header, MSG_CMSG_CLOEXEC | MSG_DONTWAIT);
  const cmsghdr* const attachment = got > 0 ? CMSG_FIRSTHDR(&message.header) : nullptr;
  if (attachment != nullptr && attachment->cmsg_type == SCM_RIGHTS &&
      attachment->cmsg_len >= CMSG_LEN(sizeof(int))) {
    int fd = -1;
    std::memcpy(&fd, CMSG_DATA(attachment), sizeof fd);
    descriptor = Fd(fd);
  }
  return got;
}

MappedRegion send_new_region(int socket) {
  const Fd memory = create_memory_file("rollcall-lane", sizeof(ShmRegion));
  MappedRegion region = map_region(memory);
  region->version = ShmRegion::kVersion;
  std::memcpy(&region->cookie, random_bytes(sizeof region->cookie).data(), sizeof region->cookie);
  if (!send_descriptor(socket, memory.get())) throw SystemError("cannot pass on shared memory");
  return region;
}

MappedRegion receive_region(int socket) {
  Fd memory;
  receive_descriptor(socket, memory);
  if (!memory) throw_no_memory_arrived();
  if (size_of_memory_file(memory) == sizeof(ShmRegion)) {
    MappedRegion region = map_region(memory);
    if (region->version == ShmRegion::kVersion) return region;
  }
  throw Error(ErrorCode::unavailable, "the peer's shared memory has another layout");
}

void throw_no_memory_arrived() {
  throw Error(ErrorCode::unavailable, "no shared memory arrived; one side may be out of file descriptors");
}

}  // namespace rollcall::detail
