#include <rollcall/agent.h>

#include <algorithm>
#include <iterator>

#include "base/fork.h"
#include "base/text.h"
#include "rpc/calls/own_calls.h"
#include "rpc/collectives/operation.h"

namespace rollcall {
namespace {

using detail::concat;
using detail::Operation;
using detail::Payload;
using detail::Request;

std::shared_ptr<Operation> perform(std::shared_ptr<detail::Runtime> runtime,
                                   std::shared_ptr<const detail::Members> members, Request&& request,
                                   bool wait = true) {
  request.value.flatten();
  auto operation = std::make_shared<Operation>(std::move(runtime), std::move(members), std::move(request));
  operation->start();
  if (wait) operation->finish();
  return operation;
}

std::optional<Error> check_root(const detail::Members& members, int root) {
  if (members.position_of(root) >= 0) return std::nullopt;
  return Error(ErrorCode::invalid_argument,
               concat("the root is given as rank ", root, ", but the members are ",
                      detail::format_ranks(members.ranks)));
}

}  // namespace

Group Agent::group(std::vector<int> ranks) const {
  const auto runtime = core().runtime("group()");
  if (ranks.empty()) throw Error(ErrorCode::invalid_argument, "group() was given no ranks");
  std::ranges::sort(ranks);
  for (const int rank : ranks) runtime->roster().find(rank);
  if (const auto twice = std::ranges::adjacent_find(ranks); twice != ranks.end()) {
    throw Error(ErrorCode::invalid_argument, concat("group() was given rank ", *twice, " twice"));
  }
  return {runtime, std::make_shared<const detail::Members>(std::move(ranks), runtime->roster().self().rank)};
}

Group Agent::world() const {
  const auto runtime = core().runtime("a collective");
  return {runtime, runtime->mailbox().world()};
}

int Group::rank() const { return members_->position; }
const std::vector<int>& Group::ranks() const { return members_->ranks; }

std::shared_ptr<detail::Runtime> Group::runtime() const {
  auto alive = runtime_.lock();
  if (!alive)
    throw Error(ErrorCode::not_initialized, "this Group belongs to a job that this worker has left");
  if (alive->pool()->is_inherited()) throw detail::inherited_error("this Group");
  return alive;
}

Group Group::on_this_host() const {
  if (rank() < 0) return *this;  // Whose collectives say what is wrong.
  std::vector<int> local;
  std::ranges::set_intersection(ranks(), runtime()->roster().local_ranks(), std::back_inserter(local));
  return {runtime_, std::make_shared<const detail::Members>(std::move(local), ranks()[rank()])};
}

std::shared_ptr<detail::State> Group::send(int member, const detail::FunctionName& name,
                                           const detail::Signature& signature, Payload&& arguments) const {
  return runtime()->call(member, name, signature, std::move(arguments), false);
}

void Group::barrier() const { perform(runtime(), members_, {.description = "Group::barrier"}); }

Payload Group::spread(const std::string& type, Payload&& value, int root) const {
  const auto operation = perform(runtime(), members_,
                                 {.description = concat("broadcast (", type, " from rank ", root, ')'),
                                  .fault = check_root(*members_, root),
                                  .gives = is_self(root),
                                  .value = std::move(value)});
  return std::move(operation->values().at(0));
}

std::vector<Payload> Group::gather(const std::string& type, Payload&& value) const {
  const auto operation =
      perform(runtime(), members_,
              {.description = concat("all_gather (", type, ')'), .gives = true, .value = std::move(value)});
  return std::move(operation->values());
}

void Group::overwrite(std::span<std::byte> data, std::size_t element_size, const std::string& type,
                      int root) const {
  const std::string elements = type.empty() ? concat("values of ", element_size, " bytes") : type;
  perform(runtime(), members_,
          {.description = concat("broadcast_into (", data.size() / element_size, ' ', elements, " from rank ",
                                 root, ')'),
           .fault = check_root(*members_, root),
           .array = data,
           .gives = is_self(root)});
}

Future<void> Group::reduce(std::span<std::byte> data, detail::NumberType type, ReduceOp op, bool wait) const {
  Request request{.description = "all_reduce", .array = data, .reduction = detail::Reduction{type, op}};
  if (op < ReduceOp::sum || op > ReduceOp::mean) {
    request.fault = Error(ErrorCode::invalid_argument, concat(static_cast<int>(op), " is not a ReduceOp"));
  } else {
    request.description += concat(" (", request.reduction->describe(data.size()), ')');
  }
  return Future<void>(perform(runtime(), members_, std::move(request), wait));
}

}  // namespace rollcall
