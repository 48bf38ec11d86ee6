#pragma once

#include <rollcall/detail/collective_array.h>
#include <rollcall/function.h>
#include <rollcall/future.h>

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace rollcall {

/// Integers wrap around, and their mean is that sum divided towards zero. A NaN spreads through min and max.
enum class ReduceOp { sum, product, min, max, mean };

namespace detail {

class Mailbox;
struct GroupMembers;

}  // namespace detail

/// Some of a job's workers, as one agent sees them. It is copyable and safe for any thread.
///
/// Its members are processes: one that later takes a lost member's rank is not in it. Groups that group() or
/// world() made of the same processes are one group, while each regroup() makes a new one.
///
/// Every member must call the same collectives in the same order. A collective blocks until all have called
/// it, for however long that takes. It throws invalid_argument on every member if they disagree on the
/// operation, type, length, shape or root, worker_lost if one is lost, and `unavailable` if one is in
/// shutdown() or has called regroup() again instead. An array's contents are unspecified after a failure.
class Group {
 public:
  /// This worker's position among the members, which are in rank order, or -1 if it is not one of them.
  int rank() const;
  int size() const { return static_cast<int>(ranks().size()); }

  /// The members' ranks in the job, ascending.
  const std::vector<int>& ranks() const;

  /// rpc_async() to every member, in rank order. It is no collective: only the caller calls it.
  template <class Result, class... Parameters>
  std::vector<Future<detail::Unwrapped<Result>>> rpc_all(const Function<Result(Parameters...)>& function,
                                                         detail::Argument<Parameters>... arguments) const {
    return call_all<detail::Unwrapped<Result>, Parameters...>(function.id(), arguments...);
  }

  template <class Result, class... Parameters>
  std::vector<Future<detail::Unwrapped<Result>>> rpc_all(Result (*function)(Parameters...),
                                                         detail::Argument<Parameters>... arguments) const {
    return call_all<detail::Unwrapped<Result>, Parameters...>(detail::name_of(function), arguments...);
  }

  /// This only explains the mistake.
  template <detail::FunctionObject Callee>
  detail::NoResult rpc_all(const Callee&, const auto&...) const {
    return detail::reject_function_object<Callee>();
  }

  void barrier() const;

  /// The value that `root`, a rank in the job, passed.
  template <class T>
  T broadcast(T value, int root) const {
    if constexpr (detail::check_types<T>()) {
      if (!is_self(root)) return detail::decode<T>(broadcast_encoded(detail::describe<T>(), {}, root));
      broadcast_encoded(detail::describe<T>(), detail::encode_arguments<T>(true, value), root);
    }
    return value;
  }

  /// Every member's value, in rank order.
  template <class T>
  std::vector<T> all_gather(const T& value) const {
    std::vector<T> values;
    if constexpr (detail::check_types<T>()) {
      for (const detail::Payload& one :
           gather_encoded(detail::describe<T>(), detail::encode_arguments<T>(true, value))) {
        values.push_back(detail::decode<T>(one));
      }
    }
    return values;
  }

  /// all_gather() in the group of those members that are on this host.
  template <class T>
  std::vector<T> local_host_gather(const T& value) const {
    return on_this_host().all_gather(value);
  }

  /// Overwrites an array of plain values, or a tensor, with that of `root`, a rank in the job.
  template <detail::ArrayOrTensor Array>
  void broadcast_into(Array&& data, int root) const {
    if constexpr (detail::TensorLike<Array>) {
      broadcast_numbers(detail::numbers_in(data), root);
    } else {
      using Element = detail::ElementOf<Array>;
      std::string type;
      if constexpr (detail::can_travel<false, Element>()) type = detail::describe<Element>();
      broadcast_bytes(detail::writable_bytes(data), sizeof(Element), type, root);
    }
  }

  /// Combines the members' arrays or tensors, element by element and in place. Every member gets the same
  /// bits.
  template <detail::ArrayOrTensor Array>
  void all_reduce(Array&& data, ReduceOp op = ReduceOp::sum) const {
    reduce(detail::numbers_in(data), op, true);
  }

  /// The same without blocking. It takes its place in the order now. Keep an array alive, and leave its
  /// elements alone, until the future is complete. cancel() fails it on the members that have not finished;
  /// the future then completes as soon as the array is no longer in use.
  template <detail::ArrayOrTensor Array>
  Future<void> all_reduce_async(Array&& data, ReduceOp op = ReduceOp::sum) const {
    if constexpr (!detail::TensorLike<Array>) {
      static_assert(std::is_constructible_v<std::span<detail::ElementOf<Array>>, Array>,
                    "rollcall: all_reduce_async would outlive this temporary array");
    }
    return reduce(detail::numbers_in(data), op, false);
  }

 private:
  friend class Agent;

  Group(std::weak_ptr<detail::Mailbox> mailbox, std::shared_ptr<const detail::GroupMembers> members)
      : mailbox_(std::move(mailbox)), members_(std::move(members)) {}

  template <class Result, class... Parameters>
  std::vector<Future<Result>> call_all(const detail::FunctionName& name,
                                       detail::Argument<Parameters>... arguments) const {
    std::vector<Future<Result>> results;
    if constexpr (detail::check_types<Result, Parameters...>()) {
      results.reserve(ranks().size());
      for (const int member : ranks()) {
        results.emplace_back(send(member, name, detail::signature_of<Result, Parameters...>(),
                                  detail::encode_arguments<Parameters...>(false, arguments...)));
      }
    }
    return results;
  }

  std::shared_ptr<detail::Mailbox> mailbox() const;
  bool is_self(int rank_in_job) const { return rank() >= 0 && ranks()[rank()] == rank_in_job; }
  Group on_this_host() const;
  std::shared_ptr<detail::FutureState> send(int member, const detail::FunctionName& name,
                                            const detail::Signature& signature,
                                            detail::Payload&& arguments) const;
  detail::Payload broadcast_encoded(const std::string& type, detail::Payload&& value, int root) const;
  std::vector<detail::Payload> gather_encoded(const std::string& type, detail::Payload&& value) const;
  void broadcast_bytes(std::span<std::byte> data, std::size_t element_size, const std::string& type,
                       int root) const;
  void broadcast_numbers(const detail::NumberArray& array, int root) const;
  Future<void> reduce(detail::NumberArray array, ReduceOp op, bool wait) const;

  std::weak_ptr<detail::Mailbox> mailbox_;  // It expires when the worker has left the job.
  std::shared_ptr<const detail::GroupMembers> members_;
};

}  // namespace rollcall
