// Shares Cap'n Proto and spdlog with the library: it sends a struct, and takes over the log.

#include <capnp/schema.capnp.h>
#include <rollcall/capnp.h>
#include <rollcall/rollcall.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

using Node = rollcall::Message<capnp::schema::Node>;

std::uint64_t id_of(const Node& node) { return node.reader().getId(); }
ROLLCALL_REGISTER(id_of);

int main() {
  const auto logger = spdlog::stdout_logger_mt("rollcall");
  logger->set_level(spdlog::level::debug);
  logger->set_pattern("my log: %v");

  rollcall::init_rpc();
  Node node;
  node.builder().setId(42);
  std::printf("id %d\n", static_cast<int>(rollcall::rpc_sync(0, id_of, node)));
  rollcall::shutdown();
}
