#include "settings.h"

#include <CLI/CLI.hpp>
#include <cstdlib>

namespace example {

Settings parse_settings(int argc, char** argv) {
  Settings settings;
  const CLI::Range positive(1, 1'000'000'000, "POSITIVE");
  CLI::App app("Trains a classifier on Fashion-MNIST. Start it as: rollcall run -n 3 -- parameter_server");
  app.option_defaults()->always_capture_default();
  app.add_option("--servers", settings.servers, "How many workers hold the weights; the rest train")
      ->check(positive);
  app.add_flag("--async", settings.asynchronous,
               "Apply each gradient as it comes, without waiting for the others");
  app.add_option("--data", settings.data, "The folder of the four IDX files");
  app.add_option("--epochs", settings.epochs, "Passes over the training set")->check(positive);
  app.add_option("--batch-size", settings.batch_size, "Samples in a step, over all trainers")
      ->check(positive);
  app.add_option("--learning-rate", settings.learning_rate, "At the start; it falls evenly to zero")
      ->check(CLI::Range(0.0, 1000.0));
  auto* checkpoint =
      app.add_option("--checkpoint", settings.checkpoint, "A file to save to, and to resume from");
  app.add_option("--checkpoint-every", settings.checkpoint_every, "Steps between checkpoints")
      ->check(positive)
      ->needs(checkpoint);
  auto* crash = app.add_option("--crash-at", settings.crash_at,
                               "To try restarts: kill a worker at this step, unless it resumed")
                    ->check(positive);
  app.add_option("--crash-worker", settings.crash_worker, "The worker that --crash-at kills, such as server0")
      ->needs(crash);
  app.add_flag(
      "--evaluate", settings.evaluate,
      "Test the weights of a running elastic job, and leave. Start it with: rollcall run -n 1 --join URL");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    std::exit(app.exit(error));
  }
  return settings;
}

}  // namespace example
