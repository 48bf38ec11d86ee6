#include "cli/call/command.h"

#include <rollcall/dynamic.h>

#include <algorithm>
#include <iostream>

#include "base/text.h"
#include "cli/call/json_values.h"
#include "cli/common/timings.h"
#include "cli/common/token_server.h"
#include "cli/status/view.h"
#include "net/message.h"
#include "rpc/calls/call.h"
#include "rpc/calls/list_function.h"

namespace rollcall::detail {
namespace {

// What Python's functions take: the positional arguments, and those with keywords.
constexpr std::string_view kUntypedParameters = "(list<any>,map<str,any>)";

// One worker of a running job, as a client from outside calls it.
class CalledWorker {
 public:
  explicit CalledWorker(const CallArguments& arguments) {
    const Setting master = choose_master(arguments.master);
    access_ = {find_credentials(master, kTokenServerTimeout), kFindJobTimeout};
    const JobView job = find_in_store(master, access_);
    const auto has_name = [&](const WorkerView& worker) { return worker.info.name == arguments.worker; };
    const auto has_rank = [&](const WorkerView& worker) {
      return concat(worker.info.rank) == arguments.worker;
    };
    auto found = std::ranges::find_if(job.workers, has_name);
    if (found == job.workers.end()) found = std::ranges::find_if(job.workers, has_rank);
    if (found == job.workers.end() || found->info.port == 0) {
      throw Error(ErrorCode::unknown_worker,
                  concat("no worker has joined as ", quote(arguments.worker), "; ",
                         job.note.empty() ? "rollcall status lists them" : job.note));
    }
    info_ = found->info;
    addresses_ = addresses_of(info_, found->other_ips);
    if (!arguments.timeout.empty()) timeout_ = Setting{"--timeout", arguments.timeout}.as_duration();
  }

  std::string description() const { return describe_worker(info_.name, info_.rank); }

  NamesAndSignatures list(const std::string& name) const {
    return decode<NamesAndSignatures>(
        call(kListFunction.name(), signature_of<NamesAndSignatures, std::string>().text,
             encode_arguments<std::string>(false, name), std::min<Duration>(timeout_, kFindJobTimeout)));
  }

  Payload call(std::string_view function, const std::string& signature, Payload arguments) const {
    return call(function, signature, std::move(arguments), timeout_);
  }

 private:
  Payload call(std::string_view function, const std::string& signature, Payload arguments,
               Duration timeout) const try {
    arguments.flatten();
    Payload result;
    const auto converse = [&](wire::Worker::Client& worker) {
      auto request = worker.callRequest();
      request.setFunction(std::string(function).c_str());
      request.setSignature(signature.c_str());
      request.setArguments(as_data(arguments.text()));
      request.setTimeoutNanoseconds(nanoseconds_until(deadline_after(timeout)));
      return request.send().then([&](auto&& reply) -> kj::Promise<void> {
        if (reply.hasFailure()) return to_kj(to_error(reply.getFailure()));
        result = Payload::copy_of(as_view(reply.getResult()));
        return fetch_rest(worker, reply.getId(), reply.getResultSize(), result);
      });
    };
    OutsideClient::run({access_.credentials, timeout},
                       [&](OutsideClient& client) { return client.talk(addresses_, converse); });
    return result;
  } catch (const Error& error) {
    throw Error(error.code(), concat("the call to ", quote(function), " on worker ", description(),
                                     " failed: ", error.what()));
  }

  static kj::Promise<void> fetch_rest(wire::Worker::Client& worker, std::uint64_t id, std::uint64_t size,
                                      Payload& result) {
    if (result.size() >= size) return kj::READY_NOW;
    auto request = worker.fetchRequest();
    request.setId(id);
    return request.send().then([&worker, id, size, &result](auto&& reply) -> kj::Promise<void> {
      const std::string_view piece = as_view(reply.getPiece());
      if (piece.empty()) return to_kj(Error(ErrorCode::unavailable, "its result was cut off"));
      Writer(result, false).write_bytes(piece.data(), piece.size());
      return fetch_rest(worker, id, size, result);
    });
  }

  Access access_{};
  WorkerInfo info_;
  std::vector<Address> addresses_;
  Duration timeout_ = forever;
};

void print_line(const std::string& line) {
  if (!(std::cout << line << std::endl)) throw SystemError("cannot write the output");
}

}  // namespace

int functions_command(const CallArguments& arguments) {
  for (const auto& [name, signature] : CalledWorker(arguments).list(""))
    print_line(escape(concat(name, ' ', signature)));
  return 0;
}

int call_command(const CallArguments& arguments) {
  std::vector<dynamic::Value> values;
  values.reserve(arguments.values.size());
  for (const std::string& text : arguments.values)
    values.push_back(parse_json_value(text, concat("argument ", values.size() + 1)));

  const CalledWorker worker(arguments);
  const NamesAndSignatures found = worker.list(arguments.function);
  if (found.empty() || arguments.function.empty()) {
    throw Error(ErrorCode::unknown_function,
                concat("worker ", worker.description(), " has no function ", quote(arguments.function),
                       "; rollcall functions lists them"));
  }
  const auto& type = dynamic::FunctionType::parse(found.front().second);
  if (type.text.starts_with(kUntypedParameters))
    values = {{dynamic::List{std::move(values)}}, {dynamic::Map{}}};

  Payload encoded;
  Writer out(encoded, false);
  dynamic::write_arguments(out, type.parameters, values, arguments.function);
  const Payload result = worker.call(arguments.function, type.text, std::move(encoded));
  Reader in(result);
  print_line(format_json_value(dynamic::read_value(in, type.result)));
  return 0;
}

}  // namespace rollcall::detail
