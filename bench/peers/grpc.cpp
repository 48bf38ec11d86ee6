// gRPC's unary calls on one channel and stub, with each of its three kinds of server: variant=sync, callback
// or queue (a completion queue and thread for each core). Targets are measured against the best of them.
// A variant that ends in -tls encrypts, with gRPC's default settings.

#include <grpcpp/grpcpp.h>

#include <array>
#include <cstdio>
#include <memory>
#include <thread>

#include "harness.h"
#include "peer.grpc.pb.h"

namespace bench {
namespace {

using grpc::Status;

std::span<const Word> as_words(const std::string& bytes) {
  return {reinterpret_cast<const Word*>(bytes.data()), bytes.size() / sizeof(Word)};
}

void answer(const Cell& /*cell*/, const Numbers& in, Number& out) { out.set_value(in.a() + in.b()); }
void answer(const Cell& /*cell*/, const Array& in, Number& out) {
  out.set_value(checksum(as_words(in.data())));
}
void answer(const Cell& cell, const Number& in, Array& out) {
  out.mutable_data()->assign(
      reinterpret_cast<const char*>(result_array(cell, static_cast<int>(in.value())).data()), cell.bytes);
}

class SyncService final : public Peer::Service {
 public:
  explicit SyncService(const Cell& cell) : cell_(cell) {}
  Status Add(grpc::ServerContext*, const Numbers* in, Number* out) override { return finish(*in, *out); }
  Status Put(grpc::ServerContext*, const Array* in, Number* out) override { return finish(*in, *out); }
  Status Get(grpc::ServerContext*, const Number* in, Array* out) override { return finish(*in, *out); }

 private:
  Status finish(const auto& in, auto& out) {
    answer(cell_, in, out);
    return Status::OK;
  }

  const Cell& cell_;
};

class CallbackService final : public Peer::CallbackService {
 public:
  using Context = grpc::CallbackServerContext;
  using Reactor = grpc::ServerUnaryReactor;

  explicit CallbackService(const Cell& cell) : cell_(cell) {}
  Reactor* Add(Context* call, const Numbers* in, Number* out) override { return finish(*call, *in, *out); }
  Reactor* Put(Context* call, const Array* in, Number* out) override { return finish(*call, *in, *out); }
  Reactor* Get(Context* call, const Number* in, Array* out) override { return finish(*call, *in, *out); }

 private:
  Reactor* finish(Context& call, const auto& in, auto& out) {
    answer(cell_, in, out);
    Reactor* reactor = call.DefaultReactor();
    reactor->Finish(Status::OK);
    return reactor;
  }

  const Cell& cell_;
};

struct QueuedCall {
  virtual ~QueuedCall() = default;
  virtual void proceed() = 0;
};

// Awaits one call on a completion queue, posts its own successor, answers, and deletes itself.
template <class In, class Out, auto kRequest>
class Awaited final : public QueuedCall {
 public:
  Awaited(const Cell& cell, Peer::AsyncService& service, grpc::ServerCompletionQueue& queue)
      : cell_(cell), service_(service), queue_(queue) {
    (service.*kRequest)(&context_, &in_, &writer_, &queue, &queue, static_cast<QueuedCall*>(this));
  }

  void proceed() override {
    if (std::exchange(answered_, true)) {
      delete this;
      return;
    }
    new Awaited(cell_, service_, queue_);
    Out out;
    answer(cell_, in_, out);
    writer_.Finish(out, Status::OK, static_cast<QueuedCall*>(this));
  }

 private:
  const Cell& cell_;
  Peer::AsyncService& service_;
  grpc::ServerCompletionQueue& queue_;
  grpc::ServerContext context_;
  In in_;
  grpc::ServerAsyncResponseWriter<Out> writer_{&context_};
  bool answered_ = false;
};

void drain(const Cell& cell, Peer::AsyncService& service, grpc::ServerCompletionQueue& queue) {
  for (int i = 0; i < 128; ++i)
    new Awaited<Numbers, Number, &Peer::AsyncService::RequestAdd>(cell, service, queue);
  new Awaited<Array, Number, &Peer::AsyncService::RequestPut>(cell, service, queue);
  new Awaited<Number, Array, &Peer::AsyncService::RequestGet>(cell, service, queue);
  void* tag = nullptr;
  for (bool ok = false; queue.Next(&tag, &ok);) {
    auto* call = static_cast<QueuedCall*>(tag);
    ok ? call->proceed() : delete call;
  }
}

// A new private key and a certificate for loopback that it has signed itself, in one text.
std::string make_certificate() {
  FILE* const openssl = ::popen(
      "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=bench "
      "-addext subjectAltName=IP:127.0.0.1 -keyout - -out - 2>/dev/null",
      "r");
  check(openssl != nullptr, "starting openssl");
  std::array<char, 4096> text{};
  const std::size_t size = std::fread(text.data(), 1, text.size(), openssl);
  check(::pclose(openssl) == 0, "openssl's exit status");
  return {text.data(), size};
}

std::shared_ptr<grpc::ServerCredentials> server_credentials(const std::string& certificate) {
  if (certificate.empty()) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options;
  options.pem_key_cert_pairs.push_back({certificate, certificate});
  return grpc::SslServerCredentials(options);
}

std::shared_ptr<grpc::ChannelCredentials> channel_credentials(const std::string& certificate) {
  if (certificate.empty()) return grpc::InsecureChannelCredentials();
  return grpc::SslCredentials({certificate, "", ""});
}

void serve(const Cell& cell, Seat& seat, const std::string& certificate) {
  SyncService sync_service(cell);
  CallbackService callback_service(cell);
  Peer::AsyncService queue_service;
  std::vector<std::unique_ptr<grpc::ServerCompletionQueue>> queues;

  grpc::ServerBuilder builder;
  int port = 0;
  builder.AddListeningPort("127.0.0.1:0", server_credentials(certificate), &port)
      .SetMaxReceiveMessageSize(-1);
  if (cell.variant.starts_with("sync")) {
    builder.RegisterService(&sync_service);
  } else if (cell.variant.starts_with("callback")) {
    builder.RegisterService(&callback_service);
  } else {
    builder.RegisterService(&queue_service);
    queues.resize(std::thread::hardware_concurrency());
    for (auto& queue : queues) queue = builder.AddCompletionQueue();
  }
  const auto server = builder.BuildAndStart();
  std::vector<std::jthread> threads;
  threads.reserve(queues.size());
  for (auto& queue : queues) threads.emplace_back([&] { drain(cell, queue_service, *queue); });

  seat.exchange_ports(port);
  seat.wait_for_everyone();
  server->Shutdown();
  for (auto& queue : queues) queue->Shutdown();
}

class GrpcClient : public Client {
 public:
  GrpcClient(int port, const std::string& certificate) {
    grpc::ChannelArguments arguments;
    arguments.SetMaxReceiveMessageSize(-1);
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    stub_ = Peer::NewStub(grpc::CreateCustomChannel("ipv4:127.0.0.1:" + std::to_string(port),
                                                    channel_credentials(certificate), arguments));
  }

  int add(int a, int b) override {
    grpc::ClientContext context;
    Number sum;
    check(stub_->Add(&context, numbers(a, b), &sum).ok(), "Add's status");
    return static_cast<int>(sum.value());
  }

  void add_many(int a, std::span<int> sums) override {
    struct Call {
      grpc::ClientContext context;
      Number sum;
      Status status;
      std::unique_ptr<grpc::ClientAsyncResponseReader<Number>> reader;
    };
    std::vector<Call> calls(sums.size());
    for (int i = 0; Call & call : calls) {
      call.reader = stub_->AsyncAdd(&call.context, numbers(a, i++), &queue_);
      call.reader->Finish(&call.sum, &call.status, &call);
    }
    for (std::size_t left = calls.size(); left > 0; --left) {
      void* tag = nullptr;
      bool ok = false;
      check(queue_.Next(&tag, &ok) && ok && static_cast<Call*>(tag)->status.ok(), "Add's status");
    }
    for (std::size_t i = 0; i < sums.size(); ++i) sums[i] = static_cast<int>(calls[i].sum.value());
  }

  std::span<Word> make_argument(std::size_t words) override {
    array_.mutable_data()->resize(words * sizeof(Word));
    return {reinterpret_cast<Word*>(array_.mutable_data()->data()), words};
  }

  Word put(std::span<const Word> /*argument*/) override {
    grpc::ClientContext context;
    Number sum;
    check(stub_->Put(&context, array_, &sum).ok(), "Put's status");
    return sum.value();
  }

  std::span<const Word> get(int which) override {
    grpc::ClientContext context;
    Number index;
    index.set_value(which);
    check(stub_->Get(&context, index, &array_).ok(), "Get's status");
    return as_words(array_.data());
  }

 private:
  static Numbers numbers(int a, int b) {
    Numbers both;
    both.set_a(a);
    both.set_b(b);
    return both;
  }

  std::unique_ptr<Peer::Stub> stub_;
  grpc::CompletionQueue queue_;
  Array array_;  // Kept between calls, so that its memory is reused.
};

void run(const Cell& cell) {
  const std::string certificate = cell.variant.ends_with("-tls") ? make_certificate() : "";
  run_workers(cell, [&](Seat& seat) {
    if (seat.is_server()) return serve(cell, seat, certificate);
    {
      GrpcClient client(seat.exchange_ports(), certificate);
      measure(client, cell, [&] { seat.wait_for_clients(); });
    }
    seat.wait_for_everyone();
  });
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) { return bench::run_cell(argc, argv, bench::run); }
