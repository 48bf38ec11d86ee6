#include "evaluator.h"

#include <algorithm>
#include <cstdio>
#include <stdexcept>

#include "client.h"
#include "common/model.h"

namespace example {

void run_evaluator(const Settings& settings) {
  const Dataset test_set = load_dataset(settings.data, Split::test);

  const rollcall::Scope job;  // Without a name or a rank, the job gives it the next free ones.
  const auto servers = std::ranges::count_if(rollcall::get_all_worker_infos(), Roles::is_server);
  if (servers == 0) {
    throw std::runtime_error(
        "--evaluate needs a running job to join: rollcall run -n 1 --join URL -- parameter_server "
        "--evaluate");
  }
  const Snapshot now = Client(static_cast<int>(servers)).pull(0);
  rollcall::leave();  // shutdown() would wait for the training to end.

  std::printf("at step %zu, test accuracy %.2f%%\n", static_cast<std::size_t>(now.step),
              100 * accuracy(now.weights, test_set));
}

}  // namespace example
