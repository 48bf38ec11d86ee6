#include "rpc/control/this_process.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <fstream>

#include "base/settings.h"
#include "base/system.h"
#include "base/text.h"

namespace rollcall::detail {
namespace {

// Names alone do not tell hosts apart, nor does a kernel that containers share.
std::string this_host_id() {
  if (const auto setting = read_variable("ROLLCALL_HOST_ID")) return setting->value;
  std::string boot;
  std::getline(std::ifstream("/proc/sys/kernel/random/boot_id"), boot);
  struct stat network {};
  ::stat("/proc/self/ns/net", &network);
  return concat(host_name(), '/', boot.substr(0, 13), '/', network.st_ino);
}

}  // namespace

Member describe_this_process(WorkerInfo info, int world_size, const Credentials& credentials) {
  Member member{std::move(info), world_size, this_host_id(), host_name(), ::getpid()};
  std::memcpy(&member.nonce, random_bytes(sizeof member.nonce).data(), sizeof member.nonce);
  if (!credentials.token.empty()) {
    const std::string tag = token_proof(credentials.token, "tag", credentials.tls ? "tls" : "");
    std::memcpy(&member.token_tag, tag.data(), sizeof member.token_tag);
  }
  return member;
}

}  // namespace rollcall::detail
