#include "store/tcp/request_session.h"

#include <sys/resource.h>

#include "base/text.h"

namespace rollcall::detail {

void RequestSession::consume(std::string_view& input) {
  std::optional<StoreRequest> request = reader_.read(input);
  if (!request) return;
  if (request->refusal) return reply(request->id, StoreReply::failure(*request->refusal));
  if (request->operation == StoreOperation::ping) return reply(request->id, {});
  if (request->operation != StoreOperation::cancel && request->operation != StoreOperation::stats) {
    ++stats_.requests;
  }
  try {
    handle(*request);
  } catch (const Error& error) {
    reply(request->id, StoreReply::failure(error));
  }
}

void RequestSession::check_room(std::size_t pending) {
  if (pending < kMostPending) return;
  throw Error(ErrorCode::overloaded,
              concat("this store connection has ", pending, " requests pending already"));
}

std::uint64_t descriptor_limit() {
  rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  return limit.rlim_cur;
}

std::string explain_descriptor_limit(std::uint64_t limit) {
  return concat("its process has a limit of ", limit,
                " file descriptors, and each client takes one; raise the ",
                "limit there with ulimit -n, or use parallel:// to connect once per host");
}

}  // namespace rollcall::detail
