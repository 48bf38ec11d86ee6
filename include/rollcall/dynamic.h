#pragma once

#include <rollcall/agent.h>
#include <rollcall/call_context.h>
#include <rollcall/value.h>

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

// Calls and handlers whose types are known only at run time. They look to the other side like typed ones, and
// they block and throw as those do. Everything here is safe for any thread.
namespace rollcall::dynamic {

/// A signature, such as "(i32,i32)->i32".
struct FunctionType {
  /// The result lives as long as the process. Throws invalid_argument if the text is no signature.
  static const FunctionType& parse(std::string_view text);

  std::string text;
  std::vector<Type> parameters;
  Type result;

 protected:
  FunctionType() = default;
};

/// The names and signatures of a worker's functions, in order, or only of the one called `name`. A function
/// with two signatures is listed twice. Constructors and methods are "rollcall.object.CLASS.new" and
/// "rollcall.object.CLASS.METHOD". It is a call, and blocks as rpc_sync() does. CallRequest explains
/// `on_behalf_of`.
std::vector<std::pair<std::string, std::string>> list_functions(Agent& agent, const Target& worker,
                                                                std::string_view name = {},
                                                                const CallContext* on_behalf_of = nullptr);

/// The consumer's end of a stream, as Stream describes it.
class ItemReader {
 public:
  /// Blocks for the next item. Nothing at the end.
  std::optional<Value> read() const;
  Future<std::optional<Value>> next() const;
  void cancel() const;

 private:
  friend class CallResult;
  ItemReader(std::shared_ptr<detail::StreamReader> reader, const Type& item)
      : reader_(std::move(reader)), item_(&item) {}

  std::shared_ptr<detail::StreamReader> reader_;
  const Type* item_;
};

/// The result of a call, which may not be there yet. Copies share it.
class CallResult {
 public:
  /// For the library's own use.
  CallResult(std::shared_ptr<detail::FutureState> state, const Type& type)
      : future_(std::move(state)), type_(&type) {}

  /// It completes, fails and is cancelled with the call.
  const Future<void>& future() const { return future_; }
  bool is_stream() const { return type_->kind == Type::Kind::stream; }

  /// Both block, and throw the call's failure. The first is for a result that is no stream.
  Value value() const;
  ItemReader items() const;

 private:
  Future<void> future_;
  const Type* type_;
};

struct CallRequest {
  std::string_view name;  ///< Of the function, the method or the class.
  const FunctionType& type;
  std::span<const Value> arguments;

  /// As rpc_sync() does: the call has ended on return, and borrowed arrays are not copied.
  bool wait = false;

  /// For a thread that works for a handler: the new call inherits that call's deadline, and may be made for
  /// as long as that call is open, even once every worker is in shutdown().
  const CallContext* on_behalf_of = nullptr;
};

/// Each of these three also throws Mismatch for an argument that does not fit.
CallResult call(Agent& agent, const Target& worker, const CallRequest& request);

/// Calls a method. The one named "this" is RRef::to_here().
CallResult call(const Reference& object, const CallRequest& request, Duration timeout = forever,
                bool is_detached = false);

/// Agent::remote(). It always waits.
Reference construct(Agent& agent, const Target& owner, const CallRequest& request);

WorkerInfo owner_of(const Reference& object);

/// The object itself if this worker owns it, and otherwise null. Using it takes no turn among its calls.
std::shared_ptr<void> local_object(const Reference& object);

/// Gives a stream's next item, or nothing at its end. It is called on pool threads, once the previous future
/// is complete, and is dropped when the stream ends or is cancelled.
using Producer = std::function<Future<std::optional<Value>>()>;

/// A Producer exactly if the result is a stream. It must borrow no array.
using HandlerResult = std::variant<Value, Future<Value>, Producer>;

struct Invocation {
  const FunctionType& type;  ///< The one that the caller has used.
  std::vector<Value> arguments;

  /// For a method: its object, which this pointer does not keep alive. A constructor sets it.
  std::shared_ptr<void> object;
};

struct Implementation {
  std::string name;
  const FunctionType* type = nullptr;
  const FunctionType* second_type = nullptr;  ///< If set, callers may use either.
  std::function<HandlerResult(Invocation&)> handler;
};

/// Agent::serve() and Agent::unserve().
void serve(Agent& agent, Implementation function);
void unserve(Agent& agent, std::string_view name);

/// ROLLCALL_REGISTER_CLASS, for the life of the process. The constructor has the class's name and returns
/// void. Throws invalid_argument if that name is taken.
void register_class(const Implementation& constructor, const std::vector<Implementation>& methods);

}  // namespace rollcall::dynamic
