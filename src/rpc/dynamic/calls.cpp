// The caller's side of calls with run-time types.
#include <rollcall/detail/stream_state.h>

#include "rpc/agent/agent_core.h"
#include "rpc/agent/runtime.h"
#include "rpc/calls/list_function.h"
#include "rpc/dynamic/function_type.h"
#include "rpc/objects/object_table.h"

namespace rollcall::dynamic {
namespace {

// While it lives, this thread counts as working for that call, if there is one.
class OnBehalf {
 public:
  explicit OnBehalf(const CallContext* context) {
    if (context != nullptr) entered_.emplace(const_cast<detail::IncomingCall*>(&context->call()));
  }

 private:
  std::optional<detail::TaskContext::Entered> entered_;
};

CallResult send_to_object(detail::ObjectCall& call, const std::string& name, CalledAs role,
                          const CallRequest& request, bool wait) {
  Writer out(call.arguments(), wait);
  write_arguments(out, request.type.parameters, request.arguments, request.name);
  const OnBehalf on_behalf(request.on_behalf_of);
  return {call.send_encoded(detail::FunctionName(name), wire_signature(request.type, role), wait),
          request.type.result};
}

template <class Read>
auto read_result(const Future<void>& future, Read read) {
  detail::FutureState& state = future.state();
  state.wait();
  const auto lock = state.lock_value(false);
  Reader in(*state.encoded());
  auto result = read(in);
  in.expect_end();
  return result;
}

struct TypedPlace {
  detail::PlaceForItem for_reader() {
    return {this, [](Reader& in, void* place) {
              const auto& self = *static_cast<TypedPlace*>(place);
              self.item = read_value(in, self.type);
            }};
  }

  const Type& type;
  std::optional<Value>& item;
};

}  // namespace

detail::NamesAndSignatures list_functions(Agent& agent, const Target& worker, std::string_view name,
                                          const CallContext* on_behalf_of) {
  const OnBehalf on_behalf(on_behalf_of);
  return agent.rpc_sync(worker, detail::kListFunction, std::string(name));
}

CallResult call(Agent& agent, const Target& worker, const CallRequest& request) {
  detail::Payload arguments;
  Writer out(arguments, request.wait, request.wait);
  write_arguments(out, request.type.parameters, request.arguments, request.name);
  const OnBehalf on_behalf(request.on_behalf_of);
  return {agent.core().runtime("a call")->call(worker, detail::FunctionName(request.name),
                                               wire_signature(request.type, CalledAs::function),
                                               std::move(arguments), request.wait, std::nullopt),
          request.type.result};
}

CallResult call(const Reference& object, const CallRequest& request, Duration timeout, bool is_detached) {
  detail::ObjectCall call = detail::ObjectCall::to_method(object.proxy, timeout, is_detached);
  return send_to_object(call, name_of_member(object.class_name, request.name), CalledAs::method, request,
                        request.wait);
}

Reference construct(Agent& agent, const Target& owner, const CallRequest& request) {
  detail::ObjectCall call = detail::ObjectCall::to_constructor(agent.core(), owner);
  send_to_object(call, name_of_member(request.name, "new"), CalledAs::constructor, request, true)
      .future()
      .wait();
  return {std::string(request.name), call.proxy()};
}

WorkerInfo owner_of(const Reference& object) { return detail::owner_of(object.proxy); }

std::shared_ptr<void> local_object(const Reference& object) {
  const int owner = owner_of(object).rank;
  const auto runtime = std::static_pointer_cast<detail::Runtime>(object.proxy->worker());
  const auto hosted =
      owner == runtime->self().rank ? runtime->objects().find(object.proxy->address.id) : nullptr;
  return hosted && hosted->type_name() == object.class_name ? hosted->value() : nullptr;
}

Value CallResult::value() const {
  return read_result(future_, [this](Reader& in) { return read_value(in, *type_); });
}

ItemReader CallResult::items() const {
  std::shared_ptr<detail::StreamReader> reader = read_result(future_, detail::opened_stream);
  return {std::move(reader), type_->parts.at(0)};
}

std::optional<Value> ItemReader::read() const {
  std::optional<Value> item;
  TypedPlace place{*item_, item};
  detail::read_item(*reader_, place.for_reader());
  return item;
}

Future<std::optional<Value>> ItemReader::next() const {
  struct PendingItem {
    explicit PendingItem(const Type& type) : place{type, state.value_to_fill()} {}
    detail::ValueState<std::optional<Value>> state;
    TypedPlace place;
  };
  const auto pending = std::make_shared<PendingItem>(*item_);
  const std::shared_ptr<detail::LocalState> state(pending, &pending->state);
  detail::read_item_later(reader_, state, pending->place.for_reader());
  return Future<std::optional<Value>>(state);
}

void ItemReader::cancel() const { detail::cancel_stream(*reader_); }

}  // namespace rollcall::dynamic
