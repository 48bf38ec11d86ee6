// Uses every public name of calls, futures, remote objects and collectives: `rollcall run -n 2 -- calls`.
// With the argument "serve" it makes a few calls and stays until its input ends; with "describe" it joins and
// says what it became.
#include <rollcall/capnp.h>
#include <rollcall/rollcall.h>
#include <rollcall/store.h>

#include <atomic>
#include <deque>
#include <iostream>
#include <numeric>
#include <sstream>

#include "check.h"
#include "schema/compat_note.capnp.h"

using namespace rollcall;
using namespace std::chrono_literals;

// Names that a later release may want for itself.
struct Tensor {
  std::vector<std::int64_t> shape;
  Buffer<float> values;
};
ROLLCALL_FIELDS(Tensor, shape, values)

struct Stream {
  int position = 0;
  int not_sent = 0;
};
ROLLCALL_FIELDS(Stream, position)

template <class T>
struct rollcall::Codec<std::deque<T>> {
  static std::string describe() { return "my_deque<" + Codec<T>::describe() + ">"; }
  static void encode(Writer& out, const std::deque<T>& values) {
    out.write(static_cast<std::uint16_t>(values.size()));
    for (const T& value : values) out.write(value);
  }
  static std::deque<T> decode(Reader& in) {
    std::deque<T> values;
    for (auto left = in.read<std::uint16_t>(); left > 0; --left) values.push_front(in.read<T>());
    return values;  // Reversed, which shows that this codec ran.
  }
};

struct Raw {
  char tag = 0;
  Buffer<std::byte> bytes;
};

template <>
struct rollcall::Codec<Raw> {
  static std::string describe() { return "raw"; }
  static void encode(Writer& out, const Raw& raw) {
    out.write_bytes(&raw.tag, 1);
    out.write(std::uint64_t{raw.bytes.size()});
    out.write_array(raw.bytes, 1, raw.bytes.owner());
  }
  static Raw decode(Reader& in) {
    const Reader::Nesting nesting(in);
    const auto tag = static_cast<char>(in.read_bytes(1)[0]);
    const auto size = in.read<std::uint64_t>();
    if (size > in.remaining() || in.has_failed()) in.fail("it is too short");
    const std::span<const std::byte> bytes = in.read_array(size, 1);
    in.expect_end();
    const std::shared_ptr<const void> owner = in.owner_for(size);
    return {tag, owner ? Buffer<std::byte>::adopt(bytes, owner) : Buffer<std::byte>::copy_of(bytes)};
  }
};

enum class Colour : std::uint8_t { red, green };
using Standard =
    std::tuple<bool, char, double, Colour, std::chrono::milliseconds, std::string, std::vector<std::string>,
               std::array<int, 2>, std::set<int>, std::unordered_set<int>, std::map<int, std::string>,
               std::unordered_map<int, int>, std::optional<int>, std::variant<std::monostate, int>,
               std::pair<int, int>, WorkerInfo>;

int add(int a, int b) { return a + b; }
void fail() { throw std::runtime_error("as asked"); }
template <class T>
T echo(T value) {
  return value;
}
std::size_t measure(std::string_view text, std::span<const float> values) {
  return text.size() + values.size();
}
Future<int> add_there(int worker, int a) {
  const Future<int> sum = rpc_async(worker, add, a, 1);
  co_return co_await sum;
}
int inspect_call() {
  const CallContext call = this_call();
  const std::optional<std::chrono::steady_clock::time_point> deadline = call.deadline();
  CHECK(deadline && !call.cancelled() && call.agent().rank() == current_agent().rank());
  return call.caller().rank;
}
ROLLCALL_REGISTER(add);
ROLLCALL_REGISTER(fail);
ROLLCALL_REGISTER(measure);
ROLLCALL_REGISTER(add_there);
ROLLCALL_REGISTER(inspect_call);
ROLLCALL_REGISTER_AS("echo_tensor", echo<Tensor>);
ROLLCALL_REGISTER_AS("echo_stream", echo<Stream>);
ROLLCALL_REGISTER_AS("echo_deque", echo<std::deque<int>>);
ROLLCALL_REGISTER_AS("echo_raw", echo<Raw>);
ROLLCALL_REGISTER_AS("echo_standard", echo<Standard>);
ROLLCALL_REGISTER_AS("echo_message", echo<Message<Note>>);

struct Counter {
  Counter() = default;
  explicit Counter(int start) : count(start) {}
  int increment(int step) { return count += step; }
  int value() const { return count; }
  int count = 0;
};
ROLLCALL_FIELDS(Counter, count)
ROLLCALL_REGISTER_CLASS(Counter, Counter(int), increment, value);

inline constexpr Function<int(int)> kTwice{"twice"};
inline constexpr Function<int()> kLater{"later"};

namespace {

void use_errors() {
  const std::array codes{
      ErrorCode::invalid_argument, ErrorCode::not_initialized,    ErrorCode::unknown_worker,
      ErrorCode::unknown_function, ErrorCode::signature_mismatch, ErrorCode::remote_exception,
      ErrorCode::timeout,          ErrorCode::cancelled,          ErrorCode::worker_lost,
      ErrorCode::join_conflict,    ErrorCode::too_large,          ErrorCode::overloaded,
      ErrorCode::unauthenticated,  ErrorCode::unavailable};
  for (std::size_t i = 0; i < codes.size(); ++i) CHECK(static_cast<std::size_t>(codes[i]) == i);
  const Error error(ErrorCode::timeout, "late", "ps");
  const std::runtime_error& base = error;
  std::ostringstream text;
  text << error.code() << ' ' << to_string(ErrorCode::too_large) << ' ' << base.what() << ' '
       << error.worker();
  CHECK(text.str() == "timeout too_large late ps");
  CHECK(Error(ErrorCode::cancelled, "").worker().empty());
}

void use_workers(int other) {
  const auto [name, own_rank, ip, port] = get_current_worker_info();
  const WorkerInfo self{name, own_rank, ip, port};
  CHECK(self == get_worker_info(name) && self == get_worker_info(rank()) && self != get_worker_info(other));
  CHECK(get_all_worker_infos().size() == 2 && get_all_worker_infos()[0] < get_all_worker_infos()[1]);
  std::ostringstream text;
  text << WorkerInfo{.name = "a", .rank = 1, .ip = "b", .port = 2};
  CHECK(text.str() == "{name: a, rank: 1, ip: b, port: 2}");
  CHECK(is_initialized() && world_size() == 2 && local_world_size() == 2 && local_rank() == rank());
  CHECK(host_rank() == 0 && num_hosts() == 1 && is_master() == (rank() == 0) &&
        is_local_master() == is_master());
  const LaunchInfo launch = launch_info();
  CHECK(launch.rank == rank() && launch.world_size == 2 && launch.launcher == "rollcall" &&
        launch.attempt == 0);
  const CallbackId callback = on_worker_lost([](const WorkerInfo&) { CHECK(false); });
  remove_callback(callback);
  CHECK(is_alive(other));
}

void use_calls(int other) {
  const WorkerInfo peer = get_worker_info(other);
  CHECK(rpc_sync(other, add, 1, 2) == 3 && rpc_sync(peer, add, 1, 2) == 3 &&
        rpc_sync(peer.name, add, 1, 2) == 3);
  CHECK(rpc_sync(peer.name.c_str(), kTwice, 4) == 8 &&
        rpc_async(std::string_view(peer.name), kTwice, 4).get() == 8);
  CHECK(kTwice.name() == "twice" && !transport_to(other).empty());
  const Target::TimePoint deadline = std::chrono::steady_clock::now() + 1min;
  const Target target = to(other).timeout(30s).deadline(deadline);
  CHECK(target.rank() == other && target.name().empty() && target.timeout() == Duration(30));
  CHECK(target.deadline() == deadline && Target("a").timeout() == forever);
  CHECK(rpc_sync(to(other).deadline(std::chrono::system_clock::now() + 1min), inspect_call) == rank());
  CHECK(rpc_sync(other, add_there, rank(), 6) == 7);
  CHECK_THROWS(remote_exception, rpc_sync(other, fail));
  CHECK_THROWS(unknown_worker, rpc_sync("nobody", add, 1, 2));
  CHECK_THROWS(unknown_function, rpc_sync(other, Function<void()>("absent")));
  CHECK_THROWS(signature_mismatch, rpc_sync(other, Function<void()>("twice")));
  CHECK_THROWS(timeout, rpc_sync(to(other).timeout(20ms), kLater));
}

void use_values(int other) {
  Buffer<float> values(3);
  std::iota(values.begin(), values.end(), Buffer<float>::value_type{1});
  const Tensor tensor = rpc_sync(other, echo<Tensor>, {{3}, values});
  CHECK(tensor.shape.at(0) == 3 && tensor.values.size() == 3 && tensor.values[2] == 3 &&
        *tensor.values.data() == 1);
  CHECK(Buffer<int>().empty() && rpc_sync(other, measure, "ab", values) == 5);
  const Stream stream = rpc_sync(other, echo<Stream>, {4, 5});
  CHECK(stream.position == 4 && stream.not_sent == 0);
  const auto reversed = rpc_sync(other, Function<std::deque<int>()>("count_up"));
  CHECK(reversed == std::deque{2, 1} && rpc_sync(other, echo<std::deque<int>>, reversed) == reversed);
  CHECK(rpc_sync(other, echo<Raw>, {'x', Buffer<std::byte>(100'000)}).bytes.size() == 100'000);
  const Standard standard{true, 'c', 0.5,        Colour::green, 5ms, "s", {"v"},  {1, 2},
                          {3},  {4}, {{5, "m"}}, {{6, 7}},      8,   9,   {1, 2}, get_worker_info(0)};
  CHECK(rpc_sync(other, echo<Standard>, standard) == standard);
  Message<Note> message;
  message.builder().setRank(9);
  const Message<Note> copy(message.reader());
  CHECK(rpc_sync(other, echo<Message<Note>>, copy).reader().getRank() == 9);
}

void use_futures(int other) {
  const Future<int> sum = rpc_async(other, add, 1, 2);
  const Future<int>::value_type three = sum.wait();
  CHECK(sum.valid() && !Future<int>().valid() && three == 3 && sum.ready() && sum.wait_for(1s));
  const Future<int> next = sum.then([other](int value) { return rpc_async(other, add, value, 1); });
  CHECK(wait_all({sum, next}) == std::vector{3, 4} && wait_all(std::vector{sum}).size() == 1);
  const Promise<int> promise;
  CHECK(wait_any({promise.future(), sum}) == 1 && wait_any(std::vector{sum}) == 0 && sum.get() == 3);
  CHECK_THROWS(invalid_argument, sum.get());
  CHECK(promise.set_value(1) &&
        !promise.set_exception(std::make_exception_ptr(Error(ErrorCode::timeout, ""))));
  const Promise<void> done;
  CHECK(done.set_value() && done.future().then([] { return 1; }).get() == 1);
  const Future<int> later = rpc_async(other, kLater);
  later.cancel();
  CHECK_THROWS(cancelled, later.get());
}

void use_objects(int other) {
  const RRef<Counter> counter = remote<Counter>(other, 10);
  CHECK(counter && counter.valid() && !RRef<Counter>().valid() && counter.owner().rank == other);
  CHECK(counter.rpc_async(&Counter::increment, 1).get() == 11 &&
        counter.rpc_sync(&Counter::increment, 1) == 12);
  CHECK(counter.timeout(30s).rpc_sync(&Counter::value) == 12 &&
        counter.rpc_async(&Counter::value).get() == 12);
  CHECK(counter.to_here().count == 12);
}

template <class Everybody>
void use_collectives_of(Everybody&& all) {
  CHECK(wait_all(all.rpc_all(add, 1, 2)) == std::vector{3, 3} &&
        wait_all(all.rpc_all(kTwice, 1)).size() == 2);
  CHECK(all.broadcast(rank(), 1) == 1 && all.all_gather(rank()) == std::vector{0, 1});
  CHECK(all.local_host_gather(rank()).size() == 2);
  std::vector<double> numbers{rank() + 2.0};
  for (const ReduceOp op : {ReduceOp::mean, ReduceOp::sum, ReduceOp::product, ReduceOp::min, ReduceOp::max}) {
    all.all_reduce(numbers, op);
  }
  all.all_reduce_async(numbers).get();
  all.broadcast_into(numbers, 0);
  CHECK(numbers[0] == 50);
  all.barrier();
}

void use_collectives() {
  const Group both = group({1, 0});
  CHECK(both.rank() == rank() && both.size() == 2 && both.ranks() == current_agent().world().ranks());
  use_collectives_of(both);
  use_collectives_of(current_agent());
  std::array numbers{1};
  all_reduce(numbers);
  all_reduce_async(numbers, ReduceOp::sum).get();
  broadcast_into(numbers, 1);
  CHECK(numbers[0] == 4 && broadcast(rank(), 0) == 0 && all_gather(1) == local_host_gather(1));
  CHECK(wait_all(rpc_all(add, 1, 1)).size() == 2);
}

void use_stats(int other) {
  const Stats all = stats();
  CHECK(all.worker == get_current_worker_info() && all.pid > 0 && all.time_in_state > Duration(0));
  CHECK(all.state == WorkerState::running && all.lost.empty());
  const FunctionStats added = *std::ranges::find(all.functions, "add", &FunctionStats::name);
  CHECK(added.calls > added.running && added.errors == 0 && added.argument_bytes > added.result_bytes);
  CHECK(added.p50 <= added.p99);
  const PeerStats peer = *std::ranges::find(all.peers, other, &PeerStats::rank);
  CHECK(peer.transport == transport_to(other) && peer.calls > peer.errors && peer.in_flight < peer.calls);
  CHECK(peer.oldest_function.empty() == (peer.oldest_age == Duration(0)) || peer.in_flight > 0);
  const std::vector<CallInFlight>& calls = all.oldest_calls;
  const CallInFlight call{.function = "f", .peer = 1, .stage = CallInFlight::Stage::queued, .age = 1s};
  const LostWorker lost{.rank = 1, .reason = "gone"};
  CHECK(calls.size() <= 16 && call.is_incoming() && lost.rank == 1);
  std::string names;
  for (const WorkerState state : {WorkerState::outside, WorkerState::joining, WorkerState::running,
                                  WorkerState::in_barrier, WorkerState::shutting_down}) {
    names.append(to_string(state)).append(std::to_string(static_cast<int>(state)));
  }
  using Stage = CallInFlight::Stage;
  for (const Stage stage : {Stage::connecting, Stage::sent, Stage::queued, Stage::running}) {
    names.append(to_string(stage)).append(std::to_string(static_cast<int>(stage)));
  }
  CHECK(names == "outside0joining1running2in_barrier3shutting_down4connecting0sent1queued2running3");
}

// Every field, in its order.
void use_an_agent() {
  Agent first(Options{.name = "alone",
                      .rank = 0,
                      .world_size = 1,
                      .master_endpoint = "",
                      .worker_endpoint = "127.0.0.1:0",
                      .advertised_endpoint = "127.0.0.1:0",
                      .join_timeout = 30s,
                      .peer_timeout = forever,
                      .token = "secret",
                      .transport = "auto",
                      .store = std::make_shared<MemoryStore>(),
                      .run_id = "run",
                      .handler_threads = 2,
                      .max_blocked_threads = 2,
                      .max_call_bytes = 1000,
                      .window_bytes = 1 << 20});
  Agent agent(std::move(first));
  agent.serve(kTwice, [](int value) { return 2 * value; });
  agent.join();
  CHECK(agent.is_initialized() && agent.is_master() && agent.is_local_master() && agent.is_alive("alone"));
  CHECK(agent.rank() + agent.local_rank() + agent.host_rank() == 0);
  CHECK(agent.world_size() * agent.local_world_size() * agent.num_hosts() * agent.group({0}).size() == 1);
  CHECK(agent.get_worker_info(0) == agent.get_worker_info("alone"));
  CHECK(agent.get_all_worker_infos() == std::vector{agent.get_current_worker_info()});
  CHECK(agent.rpc_sync(0, kTwice, 1) == agent.rpc_async(0, add, 1, 1).get() &&
        agent.transport_to(0) == "local");
  CHECK(agent.rpc_async(0, kTwice, 1).get() == agent.rpc_sync(0, add, 1, 1));
  CHECK(agent.remote<Counter>(0, 1).to_here().count == 1 && agent.stats().worker.name == "alone");
  CHECK_THROWS(too_large, agent.rpc_sync(0, measure, std::string(2000, 'x'), {}));
  agent.remove_callback(agent.on_worker_lost([](const WorkerInfo&) {}));
  agent.unserve(kTwice);
  agent.shutdown(ShutdownOptions{.allow_lost = true});
  agent = Agent();
  CHECK_THROWS(not_initialized, agent.barrier());
}

void use_everything() {
  use_errors();
  use_an_agent();
  const Promise<int> late;
  serve(kTwice, [](int value) { return 2 * value; });
  serve(kLater, [late] { return late.future(); });
  serve(Function<std::deque<int>()>("count_up"), [] { return std::deque{1, 2}; });
  {
    const Scope scope;
    const int other = 1 - rank();
    use_workers(other);
    use_calls(other);
    use_values(other);
    use_futures(other);
    use_objects(other);
    use_collectives();
    use_stats(other);
    barrier();
    late.set_value(0);
    unserve(kTwice);
    shutdown();
  }
  const LaunchInfo launch = launch_info();
  init_rpc("again" + std::to_string(launch.rank), launch.rank, launch.world_size, "");
  shutdown({.allow_lost = false});
  init_rpc({.name = "third" + std::to_string(launch.rank)});
  shutdown();
  std::cout << "every name works" << std::endl;
}

void serve_until_told() {
  const Promise<int> told;
  serve(kLater, [told] { return told.future(); });
  init_rpc();
  if (rank() == 0) {
    rpc_sync(1, add, 1, 2);
    const Future<int> pending = rpc_async(1, kLater);
    std::cout << "serving at " << get_worker_info(1).ip << ':' << get_worker_info(1).port << std::endl;
    std::cin.get();
  }
  barrier();
  told.set_value(0);
  shutdown();
}

void describe_self() {
  init_rpc();
  rpc_sync((rank() + 1) % world_size(), add, 1, 2);
  std::cout << get_current_worker_info().name << " is " << rank() << " of " << world_size() << " by "
            << launch_info().launcher << " on " << num_hosts() << " hosts over "
            << transport_to((rank() + 1) % world_size()) << " at " << get_current_worker_info().ip
            << std::endl;
  shutdown();
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string mode = argc > 1 ? argv[1] : "";
  if (mode == "serve") {
    serve_until_told();
  } else if (mode == "describe") {
    describe_self();
  } else {
    use_everything();
  }
  return 0;
} catch (const Error& error) {
  std::cout << error.code() << ": " << error.what() << std::endl;
  return 1;
}
