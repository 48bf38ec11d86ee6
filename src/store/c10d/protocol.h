#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "store/core/rules.h"

// The protocol of PyTorch's TCPStore, without any I/O. A request is an opcode and its fields; a reply is bare
// fields. Numbers have 8 bytes, and a string is its length and its bytes.
namespace rollcall::detail {

enum class C10dOperation : std::uint8_t {
  validate,
  set,
  compare_set,
  get,
  add,
  check,
  wait,
  num_keys,
  delete_key,
  append,
  multi_get,
  multi_set,
  cancel_wait,
  ping,
  queue_push,
  queue_pop,
  queue_len,
  list_keys,
  barrier,
};

/// What every client sends first: `validate` and a magic number.
inline constexpr std::string_view kC10dOpening{"\x00\xce\xf7\x85\x3c", 5};

/// The one-byte answers to a check, a wait and a barrier.
inline constexpr std::string_view kC10dReady{"\0", 1};
inline constexpr std::string_view kC10dNotReady{"\1", 1};

struct C10dRequest {
  C10dOperation operation = C10dOperation::ping;
  Keys keys{};
  Values values{};
  std::int64_t number = 0;
};

/// Appends a request, which must have as many keys and values as its operation takes.
void write_c10d_request(std::string& out, C10dOperation operation, std::span<const std::string> keys = {},
                        std::span<const std::string> values = {}, std::int64_t number = 0);

/// The number's bytes, as they cross the wire.
inline std::string_view c10d_bytes(const std::int64_t& number, std::size_t size = 8) {
  return {reinterpret_cast<const char*>(&number), size};
}

/// Reads the requests that follow the opening. Its memory follows the bytes that have arrived.
class C10dRequestReader {
 public:
  explicit C10dRequestReader(const StoreLimits& limits) : limits_(limits) {}

  /// Takes bytes off the input, up to the end of one request. Gives that once it is whole, valid until the
  /// next call. Throws an Error for an unknown operation or a limit, and is of no use afterwards.
  C10dRequest* read(std::string_view& input);

 private:
  enum class Awaiting { operation, count, length, bytes, number };

  bool step(std::string_view& input);
  void start(std::uint8_t opcode);
  void start_string(std::uint64_t length);
  std::optional<std::uint64_t> take_number(std::string_view& input, std::size_t size);
  Awaiting after_string() const { return strings_left_ > 0 ? Awaiting::length : Awaiting::number; }

  StoreLimits limits_;
  Awaiting awaiting_ = Awaiting::operation;
  C10dRequest request_;
  std::size_t strings_left_ = 0;
  std::string* string_ = nullptr;  // The one that is arriving.
  std::size_t bytes_left_ = 0;
  std::uint64_t number_ = 0;  // The one that is arriving, of which `filled_` bytes are here.
  std::size_t filled_ = 0;
};

}  // namespace rollcall::detail
