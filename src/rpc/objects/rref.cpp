// The functions behind RRef: its encoding, and the sending of calls to constructors and methods.
#include <rollcall/rref.h>

#include <algorithm>

#include "base/text.h"
#include "rpc/calls/internal_calls.h"
#include "rpc/objects/hosted_object.h"
#include "rpc/objects/object_proxy.h"

namespace rollcall::detail {
namespace {

// Those of a method's arguments, which also keep the call's place in the order until it has ended.
struct MethodCallReferences final : PayloadReferences {
  explicit MethodCallReferences(std::shared_ptr<ObjectProxy> called)
      : proxy(std::move(called)), position(proxy->begin_call()) {}
  ~MethodCallReferences() override { proxy->end_call(position, call_succeeded); }

  const std::shared_ptr<ObjectProxy> proxy;
  const StreamPosition position;
};

ObjectProxy& checked(const std::shared_ptr<ObjectProxy>& proxy) {
  if (!proxy) throw_empty_handle("RRef");
  return *proxy;
}

void attach_to_payload(Payload& payload, const std::shared_ptr<ObjectProxy>& proxy) {
  if (!payload.references()) payload.references() = std::make_shared<PayloadReferences>();
  payload.references()->proxies.push_back(proxy);
}

}  // namespace

WorkerInfo owner_of(const std::shared_ptr<ObjectProxy>& proxy) { return checked(proxy).owner; }

void write_reference(Writer& out, const std::shared_ptr<ObjectProxy>& proxy) {
  out.write(proxy ? proxy->address : ObjectAddress{});
  if (!proxy) return;
  proxy->worker();  // Throws if the reference is left over from another job.
  attach_to_payload(out.payload(), proxy);
}

// A result's proxies were made before it arrived, and are attached to it. Those in arguments are made here,
// and the reply waits until their owners know of them, because the caller keeps its own only until then.
std::shared_ptr<ObjectProxy> read_reference(Reader& in) {
  const auto address = in.read<ObjectAddress>();
  if (address.owner == -1) return nullptr;
  if (const PayloadReferences* const references = in.payload().references().get()) {
    const std::vector<std::shared_ptr<ObjectProxy>>& attached = references->proxies;
    auto found = std::ranges::lower_bound(attached, address, {}, &ObjectProxy::address);
    // They are not sorted if the payload has stayed in this worker, as a local stream's items do.
    if (found == attached.end() || (*found)->address != address)
      found = std::ranges::find(attached, address, &ObjectProxy::address);
    if (found != attached.end()) return *found;
  }
  IncomingCall* const call = IncomingCall::current();
  if (call == nullptr) in.fail("an RRef in it was never handed over");
  auto& proxies = current_service<ProxyTable>();
  if (proxies.worker().links().rank_of(address.owner) < 0 && !proxies.worker().view()->is_elastic)
    in.fail("an RRef's owner is not in this job");
  std::shared_ptr<ObjectProxy> proxy = proxies.acquire(address);
  if (Future<void> announced = proxy->announce(); !announced.ready() || announced.state().error())
    call->reply_after(std::move(announced));
  return proxy;
}

ObjectCall ObjectCall::to_constructor(ProxyTable& proxies, const Target& owner) {
  ObjectCall call(proxies.create(owner), owner);
  Writer(call.arguments_, false).write(ConstructorHeader{call.proxy_->address.id, call.proxy_->hold});
  attach_to_payload(call.arguments_, call.proxy_);
  return call;
}

ObjectCall ObjectCall::to_method(const std::shared_ptr<ObjectProxy>& proxy, Duration timeout, bool detached) {
  const Target owner = Target(checked(proxy).address.owner).timeout(timeout);
  ObjectCall call(proxy, detached ? owner.detached() : owner);
  const auto references = std::make_shared<MethodCallReferences>(proxy);
  Writer(call.arguments_, false).write(references->position.encode());
  call.arguments_.references() = references;
  return call;
}

std::shared_ptr<FutureState> ObjectCall::send_encoded(const FunctionName& name, const Signature& signature,
                                                      bool wait) {
  if (wait && HostedObject::runs_on_this_thread(proxy_->address.id)) {
    throw Error(ErrorCode::invalid_argument,
                concat("rpc_sync of ", quote(name.text),
                       " from a method of the same object would wait for itself; call it directly"));
  }
  return proxy_->worker()->call(owner_, name, signature, std::move(arguments_), wait,
                                proxy_->owner_incarnation);
}

}  // namespace rollcall::detail
