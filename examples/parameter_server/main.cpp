// A sharded parameter server that trains a classifier on Fashion-MNIST:
//
//   rollcall run -n 3 -- ./parameter_server                       one server and two trainers, in step
//   rollcall run -n 6 -- ./parameter_server --servers 2 --async   two servers and four trainers, out of step
//
// In an elastic job it carries on when a worker is killed, and an evaluator can look in:
//
//   rollcall run -n 3 --elastic --max-restarts 9 -- ./parameter_server --checkpoint model.bin
//   rollcall run -n 1 --join URL -- ./parameter_server --evaluate
//
// Read protocol.h first, then server.cpp, client.cpp and trainer.cpp.

#include <cstdio>
#include <stdexcept>

#include "evaluator.h"
#include "server.h"
#include "trainer.h"

int main(int argc, char** argv) try {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);  // Progress shows at once, also through the launcher's pipe.
  const example::Settings settings = example::parse_settings(argc, argv);
  if (settings.evaluate) {
    example::run_evaluator(settings);
    return 0;
  }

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
  if (!roles.has_worker(settings.crash_worker)) {
    throw std::runtime_error("--crash-worker must name a server or a trainer, not '" + settings.crash_worker +
                             "'");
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
