#include "rendezvous/schemes.h"

#include <rollcall/rendezvous.h>

#include <mutex>
#include <set>

#include "base/text.h"
#include "rendezvous/discovery.h"

namespace rollcall::detail {
namespace {

Endpoint master_endpoint_in(const Url& url, const Seat& seat, bool hosted) {
  Endpoint endpoint = url.endpoint();
  if (endpoint.port == 0 && (hosted || seat.world_size > 1 || seat.rank != 0)) {
    url.source.reject("has port 0, which the other processes cannot find; name a port, or use file://");
  }
  return endpoint;
}

Opener tcp_scheme(Url& url, const Seat& seat) {
  const auto flag = url.take("hosted");
  const bool hosted = flag && flag->as_bool();
  return
      [=, endpoint = master_endpoint_in(url, seat, hosted)](TimePoint deadline, const std::stop_token& stop) {
        if (!hosted) return meet_at(seat, endpoint, deadline, stop);
        Meeting meeting = join_store(seat, endpoint, deadline, stop);
        meeting.master_hosts_store = false;
        return meeting;
      };
}

Opener file_scheme(Url& url, const Seat& seat) {
  std::string_view path = url.location;
  if (path.starts_with("localhost/")) path.remove_prefix(path.find('/'));
  while (path.ends_with('/')) path.remove_suffix(1);
  if (!path.starts_with('/')) url.source.reject("needs an absolute path, as in file:///shared/job1");
  return through_file(seat, std::string(path));
}

using BuiltInScheme = Opener (*)(Url&, const Seat&);

struct Schemes {
  // env:// is replaced by another URL before it gets here.
  const std::map<std::string, BuiltInScheme> built_in{
      {"env", nullptr}, {"file", file_scheme}, {"tcp", tcp_scheme}};
  std::mutex mutex;  // Guards `registered`.
  std::map<std::string, RendezvousHandler> registered;
};

Schemes& schemes() {
  static auto* const instance = new Schemes;  // Never destroyed: a thread may be joining at exit.
  return *instance;
}

RendezvousHandler find_handler(const Url& url) {
  const std::lock_guard lock(schemes().mutex);
  if (const auto found = schemes().registered.find(url.scheme); found != schemes().registered.end()) {
    return found->second;
  }
  std::set<std::string> names;
  for (const auto& entry : schemes().built_in) names.insert(entry.first);
  for (const auto& entry : schemes().registered) names.insert(entry.first);
  std::string list;
  for (const std::string& name : names) list += concat(list.empty() ? "" : ", ", name, "://");
  url.source.reject(concat("has an unknown scheme; the known ones are ", list));
}

Opener registered_scheme(const Url& url, const Seat& seat) {
  return [=, handler = find_handler(url)](TimePoint deadline, const std::stop_token& stop) {
    const std::string who = concat("the handler of ", url.scheme, "://");
    std::shared_ptr<Store> store;
    try {
      store = handler({url.source.value, url.location, url.parameters, seat.rank, seat.world_size, seat.token,
                       timeout_until(deadline), stop});
    } catch (const Error&) {
      throw;
    } catch (const std::exception& error) {
      throw Error(ErrorCode::unavailable, concat(who, " failed: ", error.what()));
    }
    if (!store) throw Error(ErrorCode::unavailable, concat(who, " returned no store"));
    return meeting_in(std::move(store));
  };
}

}  // namespace

Opener opener_for(Url url, const Seat& seat) {
  const auto found = schemes().built_in.find(url.scheme);
  if (found == schemes().built_in.end()) return registered_scheme(url, seat);
  if (found->second == nullptr) url.source.reject("names no store; give its address");
  Opener opener = found->second(url, seat);
  url.reject_leftovers();
  return opener;
}

Meeting meeting_in(std::shared_ptr<Store> store) {
  const auto* tcp = dynamic_cast<const TcpStore*>(store.get());
  const std::string host = tcp != nullptr ? tcp->local_ip() : "127.0.0.1";
  return {.store = std::move(store), .listen_host = host, .advertised_host = host};
}

}  // namespace rollcall::detail

namespace rollcall {

void register_rendezvous_handler(std::string scheme, RendezvousHandler handler) {
  const detail::Setting given{"scheme", std::move(scheme)};
  const std::string name = detail::to_lower(given.value);
  if (!detail::is_valid_scheme(name)) given.reject("must be a letter followed by letters, digits or +-._");
  if (!handler) given.reject("was given an empty handler");
  detail::Schemes& known = detail::schemes();
  const std::lock_guard lock(known.mutex);
  if (known.built_in.contains(name) || !known.registered.emplace(name, std::move(handler)).second) {
    given.reject("has a handler already");
  }
}

}  // namespace rollcall
