// The callee's side of calls with run-time types.
#include <rollcall/stream.h>

#include "base/text.h"
#include "rpc/calls/incoming_call.h"
#include "rpc/dynamic/function_type.h"

namespace rollcall {
namespace dynamic {
namespace {

struct TypedItem {
  const Type& type;
  const Value& value;
};

}  // namespace
}  // namespace dynamic

// Items of this type are only ever written: their consumer reads them with its own Type.
template <>
struct Codec<dynamic::TypedItem> {
  static void encode(Writer& out, const dynamic::TypedItem& item) {
    dynamic::write_value(out, item.type, item.value, "an item");
  }
};

namespace dynamic {
namespace {

void encode_result(const Type& type, const Value& value, detail::Payload& result) {
  Writer out(result, false);
  write_value(out, type, value, "its result");
}

struct LaterValue final : detail::DeferredResult {
  LaterValue(const Type& its_type, Future<Value> its_future)
      : type(its_type), future(std::move(its_future)) {}

  detail::FutureState& state() const override { return future.state(); }
  detail::Payload encode(detail::IncomingCall&) const override {
    detail::Payload result;
    encode_result(type, future.wait(), result);
    return result;
  }

  const Type& type;
  const Future<Value> future;
};

Stream<TypedItem> produce(const Type* type, Producer next) {  // NOLINT(performance-unnecessary-value-param)
  for (;;) {
    const Future<std::optional<Value>> pending = next();
    const std::optional<Value> value = co_await pending;
    if (!value) co_return;
    const TypedItem item{*type, *value};
    co_yield item;
  }
}

struct OpeningStream final : detail::DeferredResult {
  explicit OpeningStream(Stream<TypedItem> its_stream) : stream(std::move(its_stream)) { opened.set_value(); }

  detail::FutureState& state() const override { return opened.future().state(); }
  detail::Payload encode(detail::IncomingCall& call) const override {
    detail::serve_stream(*stream.reader(), call);
    return {};
  }

  const Promise<void> opened;
  const Stream<TypedItem> stream;
};

const detail::Signature* wire_signature_if_any(const FunctionType* type, CalledAs role) {
  return type != nullptr ? &wire_signature(*type, role) : nullptr;
}

class DynamicHandler final : public detail::Handler {
 public:
  DynamicHandler(Implementation implementation, CalledAs role)
      : Handler(wire_signature(*implementation.type, role),
                wire_signature_if_any(implementation.second_type, role)),
        implementation_(std::move(implementation)),
        role_(role) {}

  std::unique_ptr<detail::DeferredResult> run(Reader& in, detail::Payload& result) override {
    const bool is_first = detail::IncomingCall::current()->header().signature == signature().hash;
    const FunctionType& type = is_first ? *implementation_.type : *implementation_.second_type;
    Invocation invocation{type, {}, role_ == CalledAs::method ? detail::current_object() : nullptr};
    invocation.arguments.reserve(type.parameters.size());
    for (const Type& parameter : type.parameters) invocation.arguments.push_back(read_value(in, parameter));
    in.expect_end();

    HandlerResult outcome = implementation_.handler(invocation);
    if (role_ == CalledAs::constructor) {
      if (!invocation.object) throw Error(ErrorCode::invalid_argument, "the constructor has made no object");
      detail::current_object() = std::move(invocation.object);
      return nullptr;
    }
    auto* const producer = std::get_if<Producer>(&outcome);
    if ((producer != nullptr) != (type.result.kind == Type::Kind::stream))
      throw Error(ErrorCode::invalid_argument,
                  "a handler must give a Producer exactly if its result is a stream");
    if (producer != nullptr)
      return std::make_unique<OpeningStream>(produce(&type.result.parts[0], std::move(*producer)));
    if (auto* const future = std::get_if<Future<Value>>(&outcome))
      return std::make_unique<LaterValue>(type.result, std::move(*future));
    encode_result(type.result, std::get<Value>(outcome), result);
    return nullptr;
  }

 private:
  const Implementation implementation_;
  const CalledAs role_;
};

std::shared_ptr<detail::Handler> make_handler(Implementation implementation, CalledAs role) {
  if (implementation.type == nullptr || !implementation.handler) {
    throw Error(ErrorCode::invalid_argument,
                detail::concat(detail::quote(implementation.name), " needs a type and a handler"));
  }
  return std::make_shared<DynamicHandler>(std::move(implementation), role);
}

detail::ClassFunction make_member(const Implementation& implementation, CalledAs role) {
  const std::shared_ptr<detail::Handler> handler = make_handler(implementation, role);
  return {&handler->signature(), handler};
}

}  // namespace

void serve(Agent& agent, Implementation function) {
  const std::string name = function.name;
  agent.add_handler(detail::FunctionName(name), make_handler(std::move(function), CalledAs::function));
}

void unserve(Agent& agent, std::string_view name) { agent.unserve(Function<void()>(name)); }

void register_class(const Implementation& constructor, const std::vector<Implementation>& methods) {
  if (detail::find_registration(detail::hash_text(name_of_member(constructor.name, "new"))) != nullptr) {
    throw Error(ErrorCode::invalid_argument,
                detail::concat("a class is registered as ", detail::quote(constructor.name), " already"));
  }
  std::vector<detail::ClassFunction> functions{make_member(constructor, CalledAs::constructor), {}};
  std::string names;
  for (const Implementation& method : methods) {
    if (method.name == "new" || method.name.find(',') != std::string::npos)
      throw Error(ErrorCode::invalid_argument,
                  detail::concat("a method cannot be named ", detail::quote(method.name)));
    if (method.name == "this") {
      functions[detail::kToHere] = make_member(method, CalledAs::method);
    } else {
      names += detail::concat(names.empty() ? "" : ",", method.name);
      functions.push_back(make_member(method, CalledAs::method));
    }
  }
  detail::add_class(constructor.name, names, reinterpret_cast<detail::FunctionAddress>(&register_class),
                    functions);
}

}  // namespace dynamic
}  // namespace rollcall
