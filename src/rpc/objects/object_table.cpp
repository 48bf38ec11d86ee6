#include "rpc/objects/object_table.h"

#include <deque>
#include <string>
#include <vector>

#include "base/text.h"
#include "rpc/calls/incoming_call.h"
#include "rpc/calls/internal_calls.h"

namespace rollcall::detail {

class ClassNames {
 public:
  struct Name {
    std::string text;
    FunctionName name{text};
  };

  std::string name;
  std::deque<Name> functions;
};

namespace {

ProcessId worker_calling() {
  const ProcessId process = calling_process();
  if (process.rank < 0)
    throw Refusal(ErrorCode::invalid_argument, "only the job's own workers can use remote objects");
  return process;
}

class ConstructorHandler final : public Handler {
 public:
  ConstructorHandler(const ClassNames& type, const ClassFunction& function)
      : Handler(*function.signature, function.handler->second_signature()),
        type_(type),
        constructor_(function.handler) {}

  std::unique_ptr<DeferredResult> run(Reader& arguments, Payload& result) override {
    const auto [id, hold] = arguments.read<ConstructorHeader>();
    // If the constructor throws, the caller releases the empty entry.
    const auto object = current_service<ObjectTable>().add(id, type_, hold, worker_calling());
    constructor_->run(arguments, result);
    object->set_value(std::move(current_object()));
    return nullptr;
  }

 private:
  const ClassNames& type_;
  const std::shared_ptr<Handler> constructor_;
};

class MethodHandler final : public OrderedHandler {
 public:
  MethodHandler(const ClassNames& type, const ClassFunction& function)
      : OrderedHandler(*function.signature, function.handler->second_signature()),
        type_(type),
        method_(function.handler) {}

  bool enqueue(const std::shared_ptr<IncomingCall>& call) override {
    const std::optional<MethodHeader> header = call->session().peek_header(*call);
    if (!header || call->session().caller().rank < 0) return false;
    const StreamPosition position = StreamPosition::decode(*header);
    const std::shared_ptr<HostedObject> object =
        call->session().dispatcher().service<ObjectTable>().find(position.object);
    if (!object || object->type_name() != type_.name) return false;
    object->enqueue(position, call);
    return true;
  }

  std::unique_ptr<DeferredResult> run(Reader& arguments, Payload& result) override {
    arguments.read<MethodHeader>();
    worker_calling();
    return HostedObject::run_method(*method_, arguments, result);
  }

 private:
  const ClassNames& type_;
  const std::shared_ptr<Handler> method_;
};

}  // namespace

const ClassNames& add_class(std::string_view name, std::string_view method_names, FunctionAddress identity,
                            const std::vector<ClassFunction>& functions) {
  auto* const names = new ClassNames{std::string(name), {}};
  std::vector<std::string_view> words = split(method_names, ',');
  words.insert(words.begin(), {"new", "this"});  // Keywords, which no method can be named.
  for (const ClassFunction& function : functions) {
    const std::size_t index = names->functions.size();
    auto& added = names->functions.emplace_back();
    added.text = concat("rollcall.object.", name, '.', trim(words[index]));
    added.name = FunctionName(added.text);
    if (index == kConstructor) {
      add_registration(added.text, identity, std::make_shared<ConstructorHandler>(*names, function));
    } else if (function.handler) {
      add_registration(added.text, identity, std::make_shared<MethodHandler>(*names, function));
    }
  }
  return *names;
}

const FunctionName& name_in_class(const ClassNames& names, std::size_t index) {
  if (index < names.functions.size()) return names.functions[index].name;
  throw Error(
      ErrorCode::unknown_function,
      concat("the method that was called is not listed in the ROLLCALL_REGISTER_CLASS of ", names.name));
}

const std::string& HostedObject::type_name() const { return type_.name; }

bool ObjectTable::is_lost(ProcessId holder) const {
  const std::shared_ptr<const View> view = worker_.view();
  return view->is_lost(holder.rank) || view->incarnation(holder.rank) != holder.incarnation;
}

std::shared_ptr<HostedObject> ObjectTable::add(std::uint64_t id, const ClassNames& type, std::uint64_t hold,
                                               ProcessId holder) {
  auto object = std::make_shared<HostedObject>(id, type, worker_.pool());
  const MutexLock lock(mutex_);
  if (is_lost(holder)) throw Refusal(ErrorCode::cancelled, "its caller is lost");
  if (!entries_.emplace(id, Entry{object, {{hold, holder}}}).second) {
    throw Refusal(ErrorCode::invalid_argument, "an object with this id exists already");
  }
  return object;
}

std::shared_ptr<HostedObject> ObjectTable::find(std::uint64_t id) {
  const MutexLock lock(mutex_);
  const auto found = entries_.find(id);
  return found == entries_.end() ? nullptr : found->second.object;
}

void ObjectTable::add_hold(std::uint64_t id, std::uint64_t hold, ProcessId holder) {
  const MutexLock lock(mutex_);
  const auto found = entries_.find(id);
  if (found == entries_.end() || holder.rank < 0 || is_lost(holder)) return;
  found->second.holders.emplace(hold, holder);
}

void ObjectTable::release_hold(std::uint64_t id, std::uint64_t hold) {
  MutexLock lock(mutex_);
  const auto found = entries_.find(id);
  if (found == entries_.end()) return;
  const std::shared_ptr<HostedObject> object = found->second.object;
  found->second.holders.erase(hold);
  if (found->second.holders.empty()) entries_.erase(found);
  lock.unlock();
  object->end_streams_of_hold(hold);
}

void ObjectTable::forget_holder(ProcessId process) {
  post_to(*worker_.pool(), [this, process] { release_holds_of(process); });
}

void ObjectTable::release_holds_of(ProcessId process) {
  std::vector<std::shared_ptr<HostedObject>> objects;
  MutexLock lock(mutex_);
  for (auto entry = entries_.begin(); entry != entries_.end();) {
    objects.push_back(entry->second.object);
    std::erase_if(entry->second.holders, [process](const auto& holder) { return holder.second == process; });
    entry = entry->second.holders.empty() ? entries_.erase(entry) : std::next(entry);
  }
  lock.unlock();
  for (const std::shared_ptr<HostedObject>& object : objects) object->end_streams_of_caller(process);
}

void ObjectTable::clear() {
  decltype(entries_) entries;  // Destroyed after the lock is released.
  const MutexLock lock(mutex_);
  entries.swap(entries_);
}

}  // namespace rollcall::detail
