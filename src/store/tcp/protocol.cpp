#include "store/tcp/protocol.h"

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include "net/message.h"
#include "schema/store.capnp.h"

namespace rollcall::detail {
namespace {

static_assert(static_cast<int>(StoreOperation::address) == static_cast<int>(wire::StoreOperation::ADDRESS));
static_assert(static_cast<int>(StoreOutcome::failed) == static_cast<int>(wire::StoreOutcome::FAILED));

constexpr std::size_t kRequestHeadLimit = 2 * 4 * kMostKeysInRequest + 4096;
constexpr std::size_t kReplyHeadLimit = std::size_t{1} << 30;

// Builds a message on the stack, unless it has long lists.
template <class Root, class Fill>
void write_head(OutputQueue& out, Fill fill) {
  std::array<capnp::word, 32> scratch{};
  capnp::MallocMessageBuilder message(kj::arrayPtr(scratch.data(), scratch.size()));
  fill(message.initRoot<Root>());
  out.append(to_frame(message));
}

template <class List>
auto to_vector(List list) {
  std::vector<decltype(list[0])> numbers(list.size());
  for (unsigned i = 0; i < list.size(); ++i) numbers[i] = list[i];
  return numbers;
}

bool has_right_shape(StoreOperation operation, std::size_t keys, std::size_t values) {
  switch (operation) {
    case StoreOperation::ping:
    case StoreOperation::cancel:
    case StoreOperation::stats:
    case StoreOperation::address:
      return keys == 0 && values == 0;
    case StoreOperation::set:
      return keys > 0 && values == keys;
    case StoreOperation::get:
    case StoreOperation::wait:
    case StoreOperation::missing:
    case StoreOperation::erase:
      return keys > 0 && values == 0;
    case StoreOperation::add:
    case StoreOperation::list:
    case StoreOperation::count:
      return keys == 1 && values == 0;
    case StoreOperation::compare_set:
      return keys == 1 && values == 2;
    case StoreOperation::append:
      return keys == 1 && values == 1;
  }
  return false;
}

void check_request(wire::StoreRequest::Reader request, const StoreLimits& limits) {
  if (request.getVersion() != wire::STORE_VERSION) {
    throw Error(ErrorCode::join_conflict,
                concat("the client speaks version ", request.getVersion(), " of the store protocol and the ",
                       "server version ", wire::STORE_VERSION, "; use one release of rollcall"));
  }
  const auto sizes = request.getSizes();
  const unsigned keys = request.getKeyCount();
  check_key_count(keys);
  const auto operation = static_cast<StoreOperation>(request.getOperation());
  if (keys > sizes.size() || !has_right_shape(operation, keys, sizes.size() - keys)) {
    throw Error(ErrorCode::invalid_argument,
                concat("the store has no operation ", static_cast<int>(operation), " that takes ", keys,
                       " keys among ", sizes.size(), " strings"));
  }
  for (unsigned i = 0; i < sizes.size(); ++i)
    (i < keys ? check_key_size : check_value_size)(sizes[i], limits);
}

}  // namespace

StoreReply StoreReply::failure(const Error& error) {
  return {.outcome = StoreOutcome::failed,
          .number = static_cast<std::int64_t>(error.code()),
          .numbers = was_silent(error) ? std::vector{kSilentStore} : std::vector<std::uint64_t>(),
          .strings = {share(error.what())}};
}

Error StoreReply::error() const {
  return {to_error_code(static_cast<unsigned>(number)),
          strings.empty() ? "the store gave no reason" : escape(*strings.front())};
}

void StoreReply::throw_error() const { StoreFailure(error(), numbers == std::vector{kSilentStore}).raise(); }

std::vector<std::uint64_t> to_numbers(const StoreStats& stats) {
  return {stats.connections, stats.open_connections, stats.requests,        stats.bytes_received,
          stats.bytes_sent,  stats.pending_waits,    stats.descriptor_limit};
}

StoreStats to_stats(std::vector<std::uint64_t> numbers) {
  numbers.resize(7);
  return {numbers[0], numbers[1], numbers[2], numbers[3], numbers[4], numbers[5], numbers[6]};
}

void write_request(OutputQueue& out, std::uint64_t id, const StoreRequestView& request) {
  check_key_count(request.keys.size());
  const std::array lists{request.keys, request.values};
  write_head<wire::StoreRequest>(out, [&](wire::StoreRequest::Builder head) {
    head.setVersion(wire::STORE_VERSION);
    head.setId(id);
    head.setOperation(static_cast<wire::StoreOperation>(request.operation));
    head.setNumber(request.number);
    head.setKeyCount(request.keys.size());
    auto sizes = head.initSizes(request.keys.size() + request.values.size());
    unsigned index = 0;
    for (const auto list : lists) {
      for (const std::string& string : list) {
        check_value_size(string.size(), {.value_bytes = std::numeric_limits<std::uint32_t>::max()});
        sizes.set(index++, string.size());
      }
    }
  });
  for (const auto list : lists) {
    for (const std::string& string : list) out.append(string);
  }
}

void write_reply(OutputQueue& out, std::uint64_t id, const StoreReply& reply) {
  write_head<wire::StoreReply>(out, [&](wire::StoreReply::Builder head) {
    head.setId(id);
    head.setOutcome(static_cast<wire::StoreOutcome>(reply.outcome));
    head.setNumber(reply.number);
    auto numbers = head.initNumbers(reply.numbers.size());
    for (unsigned i = 0; i < numbers.size(); ++i) numbers.set(i, reply.numbers[i]);
    auto sizes = head.initSizes(reply.strings.size());
    for (unsigned i = 0; i < sizes.size(); ++i) sizes.set(i, reply.strings[i]->size());
  });
  for (const SharedBytes& string : reply.strings) out.append(string);
}

std::optional<std::string> MessageCollector::take_head(std::string_view& input, std::size_t limit) {
  for (;;) {
    const std::optional<std::size_t> size = frame_size(std::as_bytes(std::span(head_)), limit);
    if (size == head_.size()) return std::exchange(head_, {});
    if (input.empty()) return std::nullopt;
    const std::string_view piece = input.substr(0, size ? *size - head_.size() : 8 - head_.size() % 8);
    head_ += piece;
    input.remove_prefix(piece.size());
  }
}

void MessageCollector::expect(std::vector<std::uint32_t> sizes, bool keep) {
  sizes_ = std::move(sizes);
  keep_ = keep;
  current_ = 0;
  in_strings_ = true;
}

std::optional<Values> MessageCollector::take_strings(std::string_view& input) {
  for (; current_ < sizes_.size(); ++current_) {
    const std::string_view piece = input.substr(0, sizes_[current_]);
    if (keep_) {
      strings_.resize(current_ + 1);
      strings_.back() += piece;
    }
    input.remove_prefix(piece.size());
    sizes_[current_] -= piece.size();
    if (sizes_[current_] > 0) return std::nullopt;
  }
  in_strings_ = false;
  sizes_ = std::vector<std::uint32_t>();
  return std::exchange(strings_, {});
}

void StoreRequestReader::read_head(std::string_view head) {
  read_message<wire::StoreRequest>(head, "a store request", [&](wire::StoreRequest::Reader in) {
    request_ = {.id = in.getId(),
                .operation = static_cast<StoreOperation>(in.getOperation()),
                .number = in.getNumber()};
    try {
      check_request(in, limits_);
    } catch (const Error& error) {
      request_.refusal = error;
    }
    key_count_ = request_.refusal ? 0 : in.getKeyCount();
    collector_.expect(to_vector(in.getSizes()), !request_.refusal);
  });
}

std::optional<StoreRequest> StoreRequestReader::read(std::string_view& input) {
  if (collector_.awaits_head()) {
    const std::optional<std::string> head = collector_.take_head(input, kRequestHeadLimit);
    if (!head) return std::nullopt;
    read_head(*head);
  }
  std::optional<Values> strings = collector_.take_strings(input);
  if (!strings) return std::nullopt;
  request_.values.assign(std::move_iterator(strings->begin() + key_count_),
                         std::move_iterator(strings->end()));
  strings->resize(key_count_);
  request_.keys = std::move(*strings);
  return std::move(request_);
}

std::optional<StoreReply> StoreReplyReader::read(std::string_view& input) {
  if (collector_.awaits_head()) {
    const std::optional<std::string> head = collector_.take_head(input, kReplyHeadLimit);
    if (!head) return std::nullopt;
    read_message<wire::StoreReply>(*head, "a store reply", [&](wire::StoreReply::Reader in) {
      reply_ = {.id = in.getId(),
                .outcome = std::min(static_cast<StoreOutcome>(in.getOutcome()), StoreOutcome::failed),
                .number = in.getNumber(),
                .numbers = to_vector(in.getNumbers())};
      collector_.expect(to_vector(in.getSizes()), true);
    });
  }
  std::optional<Values> strings = collector_.take_strings(input);
  if (!strings) return std::nullopt;
  for (std::string& string : *strings) reply_.strings.push_back(share(std::move(string)));
  return std::move(reply_);
}

}  // namespace rollcall::detail
