#include "cli/common/token_server.h"

#include <poll.h>
#include <unistd.h>

#include <array>
#include <fstream>
#include <set>

#include "base/log.h"
#include "cli/common/timings.h"
#include "net/socket.h"
#include "rendezvous/url.h"

namespace rollcall::detail {
namespace {

// The protocol: the server writes this mark if the job has TLS on, then the token and a zero byte, and
// closes. No token starts like the mark, since blanks around a variable's value are dropped.
constexpr std::string_view kTlsMark = " tls ";

std::string token_socket_name(std::string_view master) {
  return concat("rollcall-job-v1-", ::geteuid(), '-', master);
}

bool is_same_user(int socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  return ::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == ::geteuid();
}

// Nothing if no server of this user answers for that HOST:PORT.
std::optional<Credentials> fetch_credentials(const std::string& master, Duration timeout) {
  try {
    const Fd server = start_connect(unix_address(token_socket_name(master)));
    if (!is_same_user(server.get())) return std::nullopt;
    std::string token;
    for (const TimePoint deadline = deadline_after(timeout); !token.ends_with('\0');) {
      if (!wait_until_ready(server.get(), POLLIN, deadline)) return std::nullopt;
      std::array<char, 256> piece{};
      token.append(piece.data(), receive_some(server.get(), piece.data(), piece.size()));
    }
    token.pop_back();
    const bool tls = token.starts_with(kTlsMark);
    return Credentials{token.substr(tls ? kTlsMark.size() : 0), tls};
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace

TokenServer::TokenServer(const std::string& master, const Credentials& credentials)
    : message_(concat(credentials.tls ? kTlsMark : "", credentials.token, '\0')),
      listener_(listen_on(unix_address(token_socket_name(master)))),
      thread_(start_thread("rollcall-token", [this] { serve(); })) {}

TokenServer::~TokenServer() {
  closing_.ring();
  thread_.join();
}

void TokenServer::serve() const {
  std::array<pollfd, 2> entries{{{closing_.fd(), POLLIN, 0}, {listener_.get(), POLLIN, 0}}};
  while (::poll(entries.data(), entries.size(), -1) <= 0 || entries[0].revents == 0) {
    try {
      const Fd client = accept_from(listener_.get());
      if (client && is_same_user(client.get())) send_some(client.get(), message_.data(), message_.size());
    } catch (const Error& error) {
      log_debug("could not hand out the token: ", error.what());
      ::poll(entries.data(), 1, static_cast<int>(kTokenServerRetryDelay.count()));
    }
  }
}

// The job's token server is asked first, because ROLLCALL_TOKEN may be meant for another job.
Credentials find_credentials(const std::optional<Setting>& master, Duration timeout) {
  if (master) {
    const Url url = parse_url(*master);
    if (url.scheme == "tcp" || url.scheme == "parallel") {
      Endpoint endpoint = url.endpoint();
      if (to_lower(endpoint.host) == "localhost") endpoint.host = "127.0.0.1";
      if (auto credentials = fetch_credentials(endpoint.to_string(), timeout)) return *credentials;
    }
  }
  return Credentials::or_variables().checked();
}

std::vector<std::string> list_local_jobs() {
  const std::string mark = " @" + token_socket_name("");
  std::set<std::string> masters;
  std::ifstream sockets("/proc/net/unix");
  for (std::string line; std::getline(sockets, line);) {
    if (const std::size_t at = line.find(mark); at != std::string::npos) {
      masters.insert(line.substr(at + mark.size()));
    }
  }
  // Any user can bind such a name, so only those count where this user's server answers.
  std::erase_if(masters,
                [](const std::string& master) { return !fetch_credentials(master, kTokenServerTimeout); });
  return {masters.begin(), masters.end()};
}

Setting choose_master(const std::string& flag) {
  if (!flag.empty()) return {"--master", flag};
  if (auto variable = read_variable("ROLLCALL_MASTER")) return *variable;
  const std::vector<std::string> masters = list_local_jobs();
  if (masters.size() == 1) return {"the master", masters[0]};
  if (masters.empty()) {
    throw Error(ErrorCode::invalid_argument,
                "no job is running under `rollcall run` on this host; for any other, say which job, with "
                "--master or ROLLCALL_MASTER");
  }
  std::string message = "say which job, with --master or ROLLCALL_MASTER";
  for (const std::string& master : masters) {
    message += concat(master == masters[0] ? "; yours on this host are at " : ", ", escape(master));
  }
  throw Error(ErrorCode::invalid_argument, message);
}

}  // namespace rollcall::detail
