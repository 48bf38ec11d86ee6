#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "store/core/output_queue.h"
#include "store/core/rules.h"

// The store's own protocol, without any I/O. The enumerations mirror those in schema/store.capnp.
namespace rollcall::detail {

enum class StoreOperation : std::uint16_t {
  ping,
  set,
  get,
  wait,
  cancel,
  missing,
  add,
  compare_set,
  append,
  erase,
  list,
  count,
  stats,
  address,
};

enum class StoreOutcome : std::uint16_t { done, unchanged, cancelled, failed };

/// The number of a `set` that is an arrival at a barrier.
inline constexpr std::int64_t kArrival = 1;

/// The one entry in the numbers of a failure, with which a proxy says that was_silent() holds for it.
inline constexpr std::uint64_t kSilentStore = 1;

/// A request to send. It refers to the caller's strings.
struct StoreRequestView {
  StoreOperation operation;
  std::span<const std::string> keys{};
  std::span<const std::string> values{};
  std::int64_t number = 0;
};

/// A request that has arrived. Unless it is refused, it has as many keys and values as its operation takes.
struct StoreRequest {
  std::uint64_t id = 0;
  StoreOperation operation = StoreOperation::ping;
  Keys keys{};
  Values values{};
  std::int64_t number = 0;
  std::optional<Error> refusal{};
};

struct StoreReply {
  std::uint64_t id = 0;
  StoreOutcome outcome = StoreOutcome::done;
  std::int64_t number = 0;
  std::vector<std::uint64_t> numbers{};
  std::vector<SharedBytes> strings{};

  static StoreReply failure(const Error& error);

  /// The error of a reply whose outcome is `failed`.
  Error error() const;
  [[noreturn]] void throw_error() const;
};

std::vector<std::uint64_t> to_numbers(const StoreStats& stats);
StoreStats to_stats(std::vector<std::uint64_t> numbers);

/// Throws too_large, and writes nothing, if the format cannot carry the request.
void write_request(OutputQueue& out, std::uint64_t id, const StoreRequestView& request);
void write_reply(OutputQueue& out, std::uint64_t id, const StoreReply& reply);

/// Collects a Cap'n Proto message and the strings behind it. Its memory follows the bytes that have arrived.
class MessageCollector {
 public:
  bool awaits_head() const { return !in_strings_; }

  /// Takes bytes off the input, and gives the message once it is whole. Throws as frame_size() does.
  std::optional<std::string> take_head(std::string_view& input, std::size_t limit);

  /// Says which strings follow the message, and whether they are to be kept or skipped.
  void expect(std::vector<std::uint32_t> sizes, bool keep);

  /// Takes bytes off the input, and gives the strings once the last is whole.
  std::optional<Values> take_strings(std::string_view& input);

 private:
  std::string head_;
  bool in_strings_ = false;
  bool keep_ = true;
  std::vector<std::uint32_t> sizes_;  // What each string still lacks.
  std::size_t current_ = 0;
  Values strings_;
};

/// Both readers take bytes off the input, up to the end of one message, and give it once it is whole. They
/// throw an Error if the stream is not the protocol, and are of no use afterwards.
class StoreRequestReader {
 public:
  explicit StoreRequestReader(const StoreLimits& limits) : limits_(limits) {}
  std::optional<StoreRequest> read(std::string_view& input);

 private:
  void read_head(std::string_view head);

  StoreLimits limits_;
  MessageCollector collector_;
  StoreRequest request_;
  std::size_t key_count_ = 0;
};

class StoreReplyReader {
 public:
  std::optional<StoreReply> read(std::string_view& input);

 private:
  MessageCollector collector_;
  StoreReply reply_;
};

}  // namespace rollcall::detail
