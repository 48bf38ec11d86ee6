#include "rendezvous/address_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cstdio>

#include "base/system.h"
#include "base/text.h"

namespace rollcall::detail {
namespace {

constexpr std::string_view kAddressFileMagic = "rollcall-rendezvous";

// Version 2 differs only in listing several endpoints, and is written only then.
constexpr std::string_view kVersionWithOneEndpoint = "1";
constexpr std::string_view kVersionWithSeveralEndpoints = "2";

std::string list_endpoints(const AddressRecord& record) {
  std::string list;
  for (const Endpoint& endpoint : record.endpoints)
    list += concat(list.empty() ? "" : ",", endpoint.to_string());
  return list;
}

AddressRecord make_address_record(const std::string& origin, std::string_view list, std::string_view nonce) {
  AddressRecord record{{}, std::string(nonce)};
  for (const std::string_view endpoint : split(list, ','))
    record.endpoints.push_back(parse_endpoint({origin, std::string(endpoint)}));
  return record;
}

[[noreturn]] void reject_address_file(const std::string& path, std::string_view problem) {
  throw Error(ErrorCode::invalid_argument, concat("the rendezvous file ", quote(path), ' ', problem));
}

}  // namespace

std::optional<AddressRecord> parse_address_file(std::string_view text, const std::string& path) {
  if (trim(text).empty()) return std::nullopt;
  const auto words = split(trim(text), ' ');
  if (words.size() < 2 || words[0] != kAddressFileMagic) {
    reject_address_file(path, "holds something else, and is left alone; name a file that does not exist");
  }
  if (words[1] != kVersionWithOneEndpoint && words[1] != kVersionWithSeveralEndpoints) {
    reject_address_file(path, concat("has version ", quote(words[1]), ", which this build cannot read"));
  }
  if (words.size() != 4) reject_address_file(path, "is damaged; remove it");
  return make_address_record(concat("the address in ", quote(path)), words[2], words[3]);
}

std::string to_word(const AddressRecord& record) { return concat(record.nonce, '@', list_endpoints(record)); }

AddressRecord parse_address_word(std::string_view word) {
  const std::size_t at = word.find('@');
  return make_address_record("rank 0's address", word.substr(at + 1), word.substr(0, at));
}

std::optional<AddressRecord> read_address_file(const std::string& path) {
  const Fd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  // NFS reports ESTALE for a file that another host has just replaced.
  if (!file && (errno == ENOENT || errno == ESTALE)) return std::nullopt;
  struct stat status {};
  if (!file || ::fstat(file.get(), &status) != 0) throw SystemError(concat("cannot open ", quote(path)));
  if (!S_ISREG(status.st_mode)) reject_address_file(path, "is not a regular file");
  std::array<char, 1024> text{};
  const ssize_t size = ::read(file.get(), text.data(), text.size());
  if (size < 0 && errno == ESTALE) return std::nullopt;
  if (size < 0) throw SystemError(concat("cannot read ", quote(path)));
  return parse_address_file({text.data(), static_cast<std::size_t>(size)}, path);
}

void write_address_file(const std::string& path, const AddressRecord& record) {
  const std::string text =
      concat(kAddressFileMagic, ' ',
             record.endpoints.size() == 1 ? kVersionWithOneEndpoint : kVersionWithSeveralEndpoints, ' ',
             list_endpoints(record), ' ', record.nonce, '\n');
  const std::string draft = concat(path, '.', record.nonce);
  const std::string action = concat("cannot write the rendezvous file ", quote(path));
  const Fd file = checked_fd(::open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666), action);
  errno = ENOSPC;  // What a short write means.
  if (::write(file.get(), text.data(), text.size()) != static_cast<ssize_t>(text.size()) ||
      ::fsync(file.get()) != 0 || std::rename(draft.c_str(), path.c_str()) != 0) {
    const int number = errno;
    ::unlink(draft.c_str());
    throw SystemError(action, number);
  }
}

void remove_address_file(const std::string& path, const AddressRecord& record) noexcept {
  try {
    if (read_address_file(path) == record) ::unlink(path.c_str());
  } catch (const Error&) {
    return;  // It is no longer ours.
  }
}

}  // namespace rollcall::detail
