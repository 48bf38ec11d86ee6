// PMI-1, the line protocol that MPICH's launcher speaks on an inherited socket.

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <cstdlib>
#include <limits>

#include "base/text.h"
#include "net/socket.h"
#include "rendezvous/announce.h"
#include "rendezvous/timings.h"

namespace rollcall::detail {
namespace {

constexpr std::size_t kLongestPmiLine = 8192;

std::map<std::string, std::string> ask_pmi(int fd, std::string_view request, std::string_view reply,
                                           TimePoint deadline = kNever) {
  const auto await = [&](short events) {
    if (!wait_until_ready(fd, events, deadline)) throw Error(ErrorCode::timeout, "PMI did not answer");
  };
  const std::string message = concat("cmd=", request, '\n');
  for (std::size_t sent = 0; sent < message.size();) {
    await(POLLOUT);
    sent += send_some(fd, message.data() + sent, message.size() - sent);
  }
  // A byte at a time, as whatever follows belongs to the MPI library that shares this socket.
  std::string line;
  for (char byte = 0; line.size() < kLongestPmiLine;) {
    if (receive_some(fd, &byte, 1) == 0) {
      await(POLLIN);
    } else if (byte == '\n') {
      return parse_pmi_reply(line, reply);
    } else {
      line += byte;
    }
  }
  throw Error(ErrorCode::unavailable, "PMI sent an endless line");
}

struct PmiSession {
  Fd socket;
  pid_t process;
};

// Set by exit(), if it is to send `finalize`. The launcher ends the job if a process that has used PMI exits
// without that, so a process that has failed leaves it out on purpose.
PmiSession* session_to_finalize = nullptr;

void note_exit_status(int status, void* argument) {
  auto* const session = static_cast<PmiSession*>(argument);
  if (status == 0 && session->process == ::getpid()) session_to_finalize = session;
}

// Runs after every atexit() handler, because MPICH 4.2 and later send their own `finalize` from one, and die
// of SIGPIPE if the launcher has closed the socket by then. After theirs, this one fails, which is ignored.
[[gnu::destructor]] void finalize_pmi() {
  if (session_to_finalize == nullptr) return;
  try {
    ask_pmi(session_to_finalize->socket.get(), "finalize", "finalize_ack",
            deadline_after(kPmiFinalizeTimeout));
  } catch (const Error&) {
    return;
  }
}

}  // namespace

std::map<std::string, std::string> parse_pmi_reply(std::string_view line, std::string_view command) {
  std::map<std::string, std::string> pairs;
  for (const std::string_view pair : split(trim(line), ' ')) {
    const std::size_t equals = pair.find('=');
    if (equals != std::string_view::npos) pairs.emplace(pair.substr(0, equals), pair.substr(equals + 1));
  }
  if (pairs["cmd"] != command || (pairs.contains("rc") && pairs["rc"] != "0")) {
    throw Error(ErrorCode::unavailable, concat("PMI answered ", quote(line), " in place of ", command));
  }
  return pairs;
}

std::string exchange_through_pmi(const std::optional<std::string>& text) {
  const Setting inherited = read_variable("PMI_FD").value_or(Setting{"PMI_FD", ""});
  const auto number = static_cast<int>(inherited.as_integer(0, std::numeric_limits<int>::max()));
  // A copy, because MPI_Finalize closes the original and its number may then be reused.
  Fd socket = checked_fd(::fcntl(number, F_DUPFD_CLOEXEC, 0), concat("cannot use PMI_FD=", number));
  const int fd = socket.get();
  ask_pmi(fd, "init pmi_version=1 pmi_subversion=1", "response_to_init");
  const std::string key =
      concat("kvsname=", ask_pmi(fd, "get_my_kvsname", "my_kvsname")["kvsname"], " key=rollcall-master");
  if (text) ask_pmi(fd, concat("put ", key, " value=", *text), "put_result");
  ask_pmi(fd, "barrier_in", "barrier_out");
  std::string value = ask_pmi(fd, concat("get ", key), "get_result")["value"];
  static auto* const session =
      new PmiSession{std::move(socket), ::getpid()};  // There is one exchange in a process.
  ::on_exit(note_exit_status, session);
  return value;
}

}  // namespace rollcall::detail
