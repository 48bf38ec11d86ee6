#pragma once

#include <memory>
#include <optional>
#include <string>
#include <unordered_map>

#include "rpc/calls/dispatcher.h"
#include "rpc/calls/link.h"
#include "rpc/transports/rpc_connection.h"

// Calls as methods of the Worker interface. All of this is for the loop's thread.
namespace rollcall::detail {

/// Gives a link a transport over a control connection of its own, so that heartbeats never queue behind
/// calls.
void open_capnp_transport(const std::shared_ptr<Loop>& loop, kj::Own<AsyncSocket> socket,
                          const std::shared_ptr<Link>& link);

/// The callee's side of one connection.
class CapnpCallee : public std::enable_shared_from_this<CapnpCallee> {
 public:
  /// A caller that is not a worker does not track its credit, so its calls fail as `overloaded` where a
  /// worker's would wait. The connection is not used after close().
  CapnpCallee(std::shared_ptr<Loop> loop, RpcConnection& connection, Dispatcher& dispatcher,
              WorkerInfo caller, int incarnation);

  kj::Promise<void> call(capnp::CallContext<wire::Worker::CallParams, wire::Worker::CallResults> context);
  void put(wire::Worker::PutParams::Reader params);
  void fetch(std::uint64_t id, wire::Worker::FetchResults::Builder results);
  void cancel(std::uint64_t id);
  kj::Promise<void> credit(
      capnp::CallContext<wire::Worker::CreditParams, wire::Worker::CreditResults> context);

  /// The connection has ended.
  void close();

 private:
  class Sink;
  using Answer = std::shared_ptr<Reply>;  // By pointer, as kj's promises do not keep a Reply's alignment.

  /// A payload on its way in or out, and how far it has come.
  struct Transfer {
    Payload payload;
    std::uint64_t position = 0;
    std::optional<Reply> refusal;
  };

  using Transfers = std::unordered_map<std::uint64_t, Transfer>;

  struct Waiting {
    kj::Own<kj::PromiseFulfiller<Answer>> answer;
    std::uint64_t credit;
  };

  /// What the caller has yet to be told through credit().
  struct CreditUpdate {
    std::array<std::uint64_t, 2> credit{};  // By size class.
    bool please_close = false;
  };

  // A transfer uses up the caller's credit from when it is added until it is taken.
  void add_transfer(Transfers& transfers, std::uint64_t id, Transfer&& transfer);
  std::optional<Transfer> take_transfer(Transfers& transfers, std::uint64_t id);

  Transfer start_upload(std::uint64_t size);
  static void add_piece(Transfer& upload, ByteSpan piece);
  kj::Promise<Answer> dispatch(std::uint64_t id, wire::Worker::CallParams::Reader params);
  void answer(std::uint64_t id, Answer reply);
  Session& session();
  void add_update(const CreditUpdate& update);

  /// Tells the sink how much is unsent here, and the session if that is little.
  void measure_unsent(std::size_t being_queued = 0);

  const std::shared_ptr<Loop> loop_;
  RpcConnection& connection_;
  Dispatcher& dispatcher_;
  const WorkerInfo caller_;
  const int caller_incarnation_;
  std::shared_ptr<Sink> sink_;
  std::shared_ptr<Session> session_;  // Opened by the first call.
  std::optional<CreditUpdate> update_;
  kj::Own<kj::PromiseFulfiller<void>> update_awaited_;
  std::uint64_t download_bytes_ = 0;
  bool measures_again_ = false;
  bool closed_ = false;
  std::uint64_t last_picked_id_ = std::uint64_t{1} << 63;
  std::uint64_t credit_used_ = 0;
  Transfers uploads_;
  std::unordered_map<std::uint64_t, Waiting> waiting_;
  Transfers downloads_;
};

}  // namespace rollcall::detail
