#include <rollcall/group.h>

#include <algorithm>
#include <iterator>

#include "base/fork.h"
#include "base/text.h"
#include "rpc/collectives/operation.h"

namespace rollcall {
namespace {

using detail::CollectiveRequest;
using detail::concat;
using detail::Operation;
using detail::Payload;

std::shared_ptr<Operation> perform(std::shared_ptr<detail::Mailbox> mailbox,
                                   std::shared_ptr<const detail::GroupMembers> members,
                                   CollectiveRequest&& request, bool wait = true) {
  request.value.flatten();
  auto operation = std::make_shared<Operation>(std::move(mailbox), std::move(members), std::move(request));
  operation->start(wait);
  if (wait) operation->finish();
  return operation;
}

std::optional<Error> check_root(const detail::GroupMembers& members, int root) {
  if (members.position_of(root) >= 0) return std::nullopt;
  return Error(ErrorCode::invalid_argument,
               concat("the root is given as rank ", root, ", but the members are ",
                      detail::format_ranks(members.ranks)));
}

std::optional<Error> check_array(const detail::NumberArray& array) {
  if (array.problem.empty()) return std::nullopt;
  return Error(ErrorCode::invalid_argument, array.problem);
}

// A tensor of one dimension gets no text, so that it matches another member's plain array.
std::string describe_shape(const detail::NumberArray& array) {
  return array.shape.size() > 1 ? concat(" of shape ", detail::format_shape(array.shape)) : "";
}

}  // namespace

int Group::rank() const { return members_->position; }
const std::vector<int>& Group::ranks() const { return members_->ranks; }

std::shared_ptr<detail::Mailbox> Group::mailbox() const {
  auto alive = mailbox_.lock();
  if (!alive)
    throw Error(ErrorCode::not_initialized, "this Group belongs to a job that this worker has left");
  if (alive->worker().pool()->is_inherited()) throw detail::inherited_error("this Group");
  return alive;
}

Group Group::on_this_host() const {
  if (rank() < 0) return *this;  // Whose collectives say what is wrong.
  std::vector<int> local;
  std::ranges::set_intersection(ranks(), mailbox()->worker().view()->roster->local_ranks(),
                                std::back_inserter(local));
  return {mailbox_, std::make_shared<const detail::GroupMembers>(std::move(local), *members_)};
}

std::shared_ptr<detail::FutureState> Group::send(int member, const detail::FunctionName& name,
                                                 const detail::Signature& signature,
                                                 Payload&& arguments) const {
  return mailbox()->worker().call(member, name, signature, std::move(arguments), false,
                                  members_->incarnation_of(member));
}

void Group::barrier() const { perform(mailbox(), members_, {.description = "Group::barrier"}); }

Payload Group::broadcast_encoded(const std::string& type, Payload&& value, int root) const {
  const auto operation = perform(mailbox(), members_,
                                 {.description = concat("broadcast (", type, " from rank ", root, ')'),
                                  .fault = check_root(*members_, root),
                                  .contributes = is_self(root),
                                  .value = std::move(value)});
  return std::move(operation->values().at(0));
}

std::vector<Payload> Group::gather_encoded(const std::string& type, Payload&& value) const {
  const auto operation = perform(
      mailbox(), members_,
      {.description = concat("all_gather (", type, ')'), .contributes = true, .value = std::move(value)});
  return std::move(operation->values());
}

void Group::broadcast_bytes(std::span<std::byte> data, std::size_t element_size, const std::string& type,
                            int root) const {
  const std::string elements = type.empty() ? concat("values of ", element_size, " bytes") : type;
  perform(mailbox(), members_,
          {.description = concat("broadcast_into (", data.size() / element_size, ' ', elements, " from rank ",
                                 root, ')'),
           .fault = check_root(*members_, root),
           .array = data,
           .contributes = is_self(root)});
}

void Group::broadcast_numbers(const detail::NumberArray& array, int root) const {
  const std::optional<Error> fault = check_array(array);
  perform(mailbox(), members_,
          {.description =
               concat("broadcast_into (", array.bytes.size() / array.type.size, ' ',
                      detail::describe_number(array.type), describe_shape(array), " from rank ", root, ')'),
           .fault = fault ? fault : check_root(*members_, root),
           .array = array.bytes,
           .array_owner = array.owner,
           .contributes = is_self(root)});
}

Future<void> Group::reduce(detail::NumberArray array, ReduceOp op, bool wait) const {
  const detail::Reduction reduction{array.type, op};
  std::optional<Error> fault = check_array(array);
  if (!fault) fault = reduction.find_fault();
  std::string description =
      fault ? "all_reduce"
            : concat("all_reduce (", reduction.describe(array.bytes.size()), describe_shape(array), ')');
  return Future<void>(perform(mailbox(), members_,
                              {.description = std::move(description),
                               .fault = std::move(fault),
                               .array = array.bytes,
                               .array_owner = std::move(array.owner),
                               .reduction = reduction},
                              wait));
}

}  // namespace rollcall
