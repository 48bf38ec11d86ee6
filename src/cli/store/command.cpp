#include "cli/store/command.h"

#include <csignal>
#include <iostream>
#include <iterator>

#include "base/system.h"
#include "base/text.h"
#include "cli/common/process_setup.h"
#include "net/endpoint.h"
#include "rendezvous/plan.h"

namespace rollcall::detail {
namespace {

std::shared_ptr<Store> open_named_store(const StoreArguments& arguments) {
  const Duration timeout = Setting{"--timeout", arguments.timeout}.as_duration();
  const auto url =
      arguments.master.empty() ? read_variable("ROLLCALL_MASTER") : Setting{"--master", arguments.master};
  if (!url) throw Error(ErrorCode::invalid_argument, "say which store, with --master or ROLLCALL_MASTER");
  std::shared_ptr<Store> store = open_store_as_observer(*url, timeout);
  store->set_timeout(timeout);
  return store;
}

int flush_output() {
  if (!std::cout.flush()) throw SystemError("cannot write the output");
  return 0;
}

}  // namespace

int store_serve_command(const StoreArguments& arguments) {
  const Endpoint endpoint = parse_endpoint({"--listen", arguments.listen});
  const Credentials credentials = Credentials::or_variables();
  raise_descriptor_limit();
  const sigset_t stop_signals = block_signals({SIGINT, SIGTERM});
  const TcpStore store({.endpoint = endpoint.to_string(),
                        .is_master = true,
                        .token = credentials.token,
                        .tls = credentials.tls});
  std::cout << "listening on " << store.endpoint() << std::endl;
  int number = 0;
  ::sigwait(&stop_signals, &number);
  return 0;
}

int store_get_command(const StoreArguments& arguments) {
  std::cout << open_named_store(arguments)->get(arguments.key) << (arguments.raw ? "" : "\n");
  return flush_output();
}

int store_set_command(const StoreArguments& arguments) {
  const std::shared_ptr<Store> store = open_named_store(arguments);
  store->set(arguments.key,
             arguments.value ? *arguments.value : std::string(std::istreambuf_iterator<char>(std::cin), {}));
  return 0;
}

int store_list_command(const StoreArguments& arguments) {
  for (const std::string& key : open_named_store(arguments)->list_keys(arguments.key))
    std::cout << escape(key) << '\n';
  return flush_output();
}

}  // namespace rollcall::detail
