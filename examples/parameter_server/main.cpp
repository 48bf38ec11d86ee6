// A sharded parameter server that trains a classifier on Fashion-MNIST:
//
//   rollcall run -n 3 -- ./parameter_server                       one server and two trainers, in step
//   rollcall run -n 6 -- ./parameter_server --servers 2 --async   two servers and four trainers, out of step
//
// Read protocol.h first, then server.cpp and trainer.cpp.

#include <cstdio>
#include <stdexcept>

#include "server.h"
#include "trainer.h"

int main(int argc, char** argv) try {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);  // Progress shows at once, also through the launcher's pipe.
  const example::Settings settings = example::parse_settings(argc, argv);

  // The launcher's rank is known before joining, so each worker can choose its role and its name.
  const rollcall::LaunchInfo launch = rollcall::launch_info();
  const example::Roles roles{.servers = settings.servers, .trainers = launch.world_size - settings.servers};
  if (roles.trainers < 1) {
    throw std::runtime_error("no worker is left to train; start more, as in: rollcall run -n " +
                             std::to_string(roles.servers + 2) + " -- " + argv[0]);
  }
  if (settings.batch_size < static_cast<std::size_t>(roles.trainers)) {
    throw std::runtime_error("--batch-size must be at least the number of trainers");
  }

  if (launch.rank < roles.servers) {
    example::run_server(settings, roles, launch.rank);
  } else {
    example::run_trainer(settings, roles, launch.rank - roles.servers);
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "parameter_server: %s\n", error.what());
  return 1;
}
