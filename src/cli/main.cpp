// Parses the command line and calls a subcommand. No other file includes CLI11, which is slow to compile.

#include <rollcall/error.h>
#include <CLI/CLI.hpp>

#include <algorithm>
#include <functional>
#include <iostream>

#include "cli/call/command.h"
#include "cli/run/command.h"
#include "cli/status/command.h"
#include "cli/store/command.h"
#include "cli/trace/command.h"

namespace rollcall::detail {
namespace {

constexpr int kUsageStatus = 2;

/// What the chosen subcommand does.
using Action = std::function<int()>;

void add_run(CLI::App& app, RunArguments& arguments, Action& action) {
  CLI::App* run =
      app.add_subcommand("run", "Start this host's workers: run -n N [OPTIONS] -- PROGRAM ARGS...");
  run->add_option("-n,--nproc-per-node", arguments.workers, "How many workers to start on this host")
      ->type_name("N")
      ->required();
  CLI::Option* nodes = run->add_option("--nnodes", arguments.nodes,
                                       "How many hosts the job has; run this command once on each")
                           ->type_name("M");
  CLI::Option* node_rank = run->add_option("--node-rank", arguments.node_rank,
                                           "This host's number, from 0 (default: the launcher's rank)")
                               ->type_name("K");
  CLI::Option* master = run->add_option("--master", arguments.master,
                                        "Where node 0 hosts the store (one host: a free local port). With "
                                        "--elastic, also the URL of a store that runs elsewhere")
                            ->type_name("HOST:PORT");
  run->add_flag("--elastic", arguments.elastic,
                "Restart only the worker that failed, and let a new run replace a host that is lost");
  run->add_option_function<std::string>(
         "--join", [&](const std::string& url) { arguments.join = url; },
         "Add the workers to the running elastic job at this HOST:PORT or URL")
      ->type_name("URL")
      ->excludes(nodes, node_rank, master);
  run->add_option_function<std::string>(
         "--max-restarts", [&](const std::string& count) { arguments.max_restarts = count; },
         "How often to start all workers again after a failure (0). With --elastic or --join, how often to "
         "restart each worker (3)")
      ->type_name("R");
  run->add_flag(
      "--keep-going", arguments.keep_going,
      "Let the other workers go on after a failure. With --elastic or --join, after a worker has used "
      "up its restarts");
  run->add_option("--grace", arguments.grace, "How long a worker gets to stop before it is killed (10s)")
      ->type_name("TIME");
  run->add_option("--log-dir", arguments.log_dir, "Also append each worker's output to DIR/rank-N.log")
      ->type_name("DIR");
  run->add_option("--trace", arguments.trace, "Write a timeline of the job's calls, for Perfetto")
      ->type_name("FILE");
  run->add_flag("--no-prefix", arguments.no_prefix, "Do not put the rank before each line of output");
  run->add_flag("--multi-prog", arguments.multi_prog,
                "Start several programs, with ranks in this order: -n 1 -- SERVER : -n 2 -- TRAINER");
  run->prefix_command();
  run->callback([&, run] {
    const std::vector<std::string> words = run->remaining();
    if (!words.empty() && words[0].starts_with('-')) throw CLI::ExtrasError(std::vector{words[0]});
    if (arguments.keep_going && arguments.max_restarts && !arguments.elastic && !arguments.join) {
      throw CLI::ExcludesError("--max-restarts", "--keep-going, unless --elastic is given");
    }
    arguments.command.insert(arguments.command.begin(), words.begin(), words.end());
    action = [&] { return run_command(arguments); };
  });
}

void add_store(CLI::App& app, StoreArguments& arguments, Action& action) {
  CLI::App* store = app.add_subcommand("store", "Serve a store, or look into one")->require_subcommand(1);
  const auto add = [&](const char* name, const char* description, int (*command)(const StoreArguments&)) {
    return store->add_subcommand(name, description)->callback([&arguments, &action, command] {
      action = [&arguments, command] { return command(arguments); };
    });
  };
  CLI::App* serve = add("serve", "Run a stand-alone store until interrupted", store_serve_command);
  serve->add_option("--listen", arguments.listen, "Port 0 takes a free one (127.0.0.1:29500)")
      ->type_name("HOST:PORT");

  CLI::App* get = add("get", "Print a key's value, waiting for it to exist", store_get_command);
  get->add_option("key", arguments.key)->required();
  get->add_flag("--raw", arguments.raw, "Add no newline");
  CLI::App* set = add("set", "Set a key", store_set_command);
  set->add_option("key", arguments.key)->required();
  set->add_option_function<std::string>(
      "value", [&](const std::string& value) { arguments.value = value; }, "Default: the standard input");
  CLI::App* list = add("list", "Print the keys, one a line", store_list_command);
  list->add_option("prefix", arguments.key, "Only the keys that start with this");
  for (CLI::App* client : {get, set, list}) {
    client->add_option("--master", arguments.master, "HOST:PORT or a rendezvous URL (ROLLCALL_MASTER)")
        ->type_name("URL");
    client->add_option("--timeout", arguments.timeout, "How long to wait for the store or the key (10s)")
        ->type_name("TIME");
  }
}

void add_status(CLI::App& app, StatusArguments& arguments, Action& action) {
  CLI::App* status = app.add_subcommand("status", "Show who is in a job, and who is waiting for whom");
  CLI::Option* master =
      status
          ->add_option("--master", arguments.master,
                       "HOST:PORT or a rendezvous URL (ROLLCALL_MASTER, or your one job here)")
          ->type_name("URL");
  status->add_option("--worker", arguments.worker, "Start from this worker, if the store does not answer")
      ->type_name("HOST:PORT")
      ->excludes(master);
  status->add_option("--timeout", arguments.timeout, "How long the store and each worker get to answer (2s)")
      ->type_name("TIME");
  CLI::Option* watch =
      status->add_flag("--watch", arguments.watch, "Look again and again, until the job ends");
  status->add_option("--interval", arguments.interval, "The pause between two looks (1s)")
      ->type_name("TIME")
      ->needs(watch);
  CLI::Option* json = status->add_flag("--json", arguments.json, "Print one line of JSON");
  status->add_flag("--prometheus", arguments.prometheus, "Print Prometheus's text format")->excludes(json);
  status
      ->add_option("--listen", arguments.listen,
                   "Serve the metrics for Prometheus to scrape; a port alone is on loopback")
      ->type_name("[HOST:]PORT")
      ->excludes(json, watch);
  status->add_flag("--all", arguments.all, "Do not cut long tables short");
  status->callback([&] { action = [&] { return status_command(arguments); }; });
}

void add_call(CLI::App& app, CallArguments& arguments, Action& action) {
  CLI::App* call = app.add_subcommand("call", "Call a worker's function, and print its result as JSON");
  CLI::App* functions = app.add_subcommand("functions", "List a worker's functions and their signatures");
  for (CLI::App* command : {call, functions}) {
    command->add_option("worker", arguments.worker, "Its name or rank")->required();
    command
        ->add_option("--master", arguments.master,
                     "HOST:PORT or a rendezvous URL (ROLLCALL_MASTER, or your one job here)")
        ->type_name("URL");
  }
  call->add_option("function", arguments.function)->required();
  call->add_option("--timeout", arguments.timeout, "How long the call may take (no limit)")
      ->type_name("TIME");
  // As an option's values, CLI11 would take a JSON list apart.
  call->allow_extras()->footer("The function's arguments follow its name, each as JSON.");
  call->callback([&, call] {
    arguments.values = call->remaining();
    action = [&] { return call_command(arguments); };
  });
  functions->callback([&] { action = [&] { return functions_command(arguments); }; });
}

void add_trace(CLI::App& app, TraceArguments& arguments, Action& action) {
  CLI::App* trace =
      app.add_subcommand("trace", "Merge what workers have recorded under ROLLCALL_TRACE into one timeline");
  trace->add_option("parts", arguments.parts, "The folders, or files from them")
      ->required()
      ->type_name("PATH");
  trace->add_option("-o,--output", arguments.output, "The file to write, for Perfetto")
      ->required()
      ->type_name("FILE");
  trace->callback([&] { action = [&] { return trace_command(arguments); }; });
}

int parse_and_run(std::vector<std::string> words) {
  CLI::App app("Starts rollcall jobs and looks into them. It reads ROLLCALL_TOKEN and ROLLCALL_TLS.",
               "rollcall");
  app.set_version_flag("--version", "rollcall " ROLLCALL_VERSION);
  app.require_subcommand(0, 1);
  Action action;
  RunArguments run;
  add_run(app, run, action);
  StoreArguments store;
  add_store(app, store, action);
  StatusArguments status;
  add_status(app, status, action);
  CallArguments call;
  add_call(app, call, action);
  TraceArguments trace;
  add_trace(app, trace, action);

  // The program's own arguments must reach it untouched, so CLI11 never sees them.
  const auto dashes = std::find(words.begin(), words.end(), "--");
  if (dashes != words.end() && words[0] == "run") {
    run.command.assign(dashes, words.end());
    words.erase(dashes, words.end());
  }
  std::reverse(words.begin(), words.end());
  try {
    app.parse(words);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kUsageStatus;
  }
  if (!run.command.empty() && run.command[0] == "--") run.command.erase(run.command.begin());
  if (action) return action();
  std::cerr << app.help();
  return kUsageStatus;
}

}  // namespace
}  // namespace rollcall::detail

int main(int argc, char** argv) {
  try {
    return rollcall::detail::parse_and_run({argv + 1, argv + argc});
  } catch (const rollcall::Error& error) {
    std::cerr << "rollcall: " << error.what() << '\n';
    return error.code() == rollcall::ErrorCode::invalid_argument ? rollcall::detail::kUsageStatus : 1;
  }
}
