#include "rendezvous/schemes.h"

#include <rollcall/rendezvous.h>

#include <algorithm>
#include <cstdlib>
#include <set>

#include "base/log.h"
#include "base/mutex.h"
#include "base/text.h"
#include "rendezvous/discovery.h"
#include "rendezvous/parallel.h"

namespace rollcall::detail {
namespace {

Endpoint master_endpoint_in(const Url& url, const Participant& self, bool hosted) {
  Endpoint endpoint = url.endpoint();
  if (endpoint.port == 0 && (hosted || self.world_size > 1 || self.rank != 0)) {
    url.source.reject("has port 0, which the other processes cannot find; name a port, or use file://");
  }
  return endpoint;
}

bool take_switch(Url& url, const char* name) {
  const auto flag = url.take(name);
  return flag && flag->as_bool();
}

// This process as a client of rollcall's store at that URL.
Participant client_of(Url& url, Participant self, bool hosted) {
  self.offers_every_address = take_switch(url, "every_address");
  // A rank 0 that is reached over loopback listens nowhere else, so the others need not either.
  self.spans_hosts = self.spans_hosts && (hosted || self.rank == 0);
  return self;
}

Opener direct(const Participant& self, const Endpoint& endpoint, bool hosted) {
  return [=](TimePoint deadline, const std::stop_token& stop) {
    if (!hosted) return open_store_at(self, endpoint, deadline, stop);
    OpenedStore opened = join_store(self, endpoint, deadline, stop);
    opened.master_hosts_store = false;
    return opened;
  };
}

Opener tcp_scheme(Url& url, const Participant& self) {
  const bool hosted = take_switch(url, "hosted");
  return direct(client_of(url, self, hosted), master_endpoint_in(url, self, hosted), hosted);
}

Opener parallel_scheme(Url& url, const Participant& given) {
  const bool hosted = take_switch(url, "hosted");
  Participant self = client_of(url, given, hosted);
  self.store_clients = 0;  // There is one for each host, and their number is not known yet.

  const auto proxy = url.take("proxy");
  const Endpoint endpoint = master_endpoint_in(url, self, hosted);
  // An observer must not become a job's proxy, and a rank 0 that hosts the store needs none.
  if (self.is_observer() || (self.rank == 0 && !hosted)) return direct(self, endpoint, hosted);
  return [=](TimePoint deadline, const std::stop_token& stop) {
    OpenedStore opened = proxy ? join_proxy(self, endpoint, proxy->value, deadline, stop)
                               : share_proxy(self, endpoint, deadline, stop);
    opened.master_hosts_store = !hosted;
    if (self.is_elastic) {
      opened.dial_master = [self, endpoint](Duration timeout, const std::stop_token& lifetime) {
        return probe_store(self, endpoint, deadline_after(timeout), lifetime).store;
      };
    }
    return opened;
  };
}

Opener file_scheme(Url& url, const Participant& self) {
  std::string_view path = url.location;
  if (path.starts_with("localhost/")) path.remove_prefix(path.find('/'));
  while (path.ends_with('/')) path.remove_suffix(1);
  if (!path.starts_with('/')) url.source.reject("needs an absolute path, as in file:///shared/job1");
  return through_file(self, std::string(path));
}

void warn_if_store_is_not_encrypted(const Participant& self, std::string_view store) {
  if (!self.credentials.tls || self.rank != 0) return;
  log_warn("ROLLCALL_TLS does not cover ", store,
           ", so the workers' names and addresses reach it in the clear; calls are encrypted");
}

Opener c10d_scheme(Url& url, const Participant& self) {
  warn_if_store_is_not_encrypted(self, "PyTorch's store");
  return
      [=, endpoint = master_endpoint_in(url, self, true)](TimePoint deadline, const std::stop_token& stop) {
        const auto store =
            std::make_shared<C10dStore>(C10dStoreOptions{.endpoint = endpoint.to_string(),
                                                         .connect_timeout = timeout_until(deadline),
                                                         .stop = stop,
                                                         .silence_timeout = self.silence_timeout});
        return opened_as_client(self, store, endpoint.host, store->local_ip());
      };
}

#ifdef ROLLCALL_HAS_ETCD
Opener etcd_scheme(Url& url, const Participant& self) {
  const auto text_of = [&](const char* name) { return url.take(name).value_or(Setting{}).value; };
  EtcdStoreOptions options{.ca_file = text_of("ca_file"),
                           .cert_file = text_of("cert_file"),
                           .key_file = text_of("key_file"),
                           .silence_timeout = self.silence_timeout,
                           .user = read_variable("ROLLCALL_ETCD_USER").value_or(Setting{}).value};
  // Not read_variable(), which would drop blanks around it.
  if (const char* const password = std::getenv("ROLLCALL_ETCD_PASSWORD")) options.password = password;
  if (self.is_observer()) options.lease_ttl = forever;  // Keys that an observer sets must outlive it.
  if (const auto ttl = url.take("lease_ttl")) options.lease_ttl = ttl->as_duration();
  const auto tls = url.take("tls");
  const char* protocol = tls && tls->as_bool() ? "https://" : "";

  if (*protocol == '\0' && (options.ca_file + options.cert_file + options.key_file).empty()) {
    warn_if_store_is_not_encrypted(self, "etcd without ?tls=true or ?ca_file=");
  }
  const std::size_t slash = std::min(url.location.find('/'), url.location.size());
  for (const std::string_view member : split(std::string_view(url.location).substr(0, slash), ',')) {
    options.endpoints.push_back(protocol + url.endpoint(member).to_string());
  }
  // The run's key prefix goes into the EtcdStore's own prefix, because each such prefix has one lease.
  const std::string path = url.location.substr(slash);
  for (const std::string_view part : split(path, '/')) {
    if (!part.empty()) options.prefix += concat(options.prefix.empty() ? "" : "/", part);
  }
  if (options.prefix.empty()) options.prefix = "rollcall";
  if (!self.key_prefix.empty()) options.prefix += concat('/', self.key_prefix);

  return [=](TimePoint deadline, const std::stop_token& stop) {
    EtcdStoreOptions timed = options;
    timed.connect_timeout = timeout_until(deadline);
    timed.stop = stop;
    const auto store = std::make_shared<EtcdStore>(timed);
    // If etcd was reached over loopback, other hosts know this host by that member's name. The names of the
    // other members are not looked up, since a look-up may hang.
    const std::string member = parse_endpoint({"etcd's member", store->endpoint()}).host;
    OpenedStore opened = opened_as_client(self, store, member, store->local_ip());
    opened.is_prefixed = true;
    return opened;
  };
}
#else
Opener etcd_scheme(Url& url, const Participant& /*self*/) {
  url.source.reject("needs a build of rollcall with ROLLCALL_WITH_ETCD on");
}
#endif

using BuiltInScheme = Opener (*)(Url&, const Participant&);

struct Schemes {
  // env:// is replaced by another URL before it gets here.
  const std::map<std::string, BuiltInScheme> built_in{{"c10d", c10d_scheme},         {"env", nullptr},
                                                      {"etcd", etcd_scheme},         {"file", file_scheme},
                                                      {"parallel", parallel_scheme}, {"tcp", tcp_scheme}};
  Mutex mutex;
  std::map<std::string, RendezvousHandler> registered ROLLCALL_GUARDED_BY(mutex);
};

Schemes& schemes() {
  static auto* const instance = new Schemes;  // Never destroyed: a thread may be joining at exit.
  return *instance;
}

RendezvousHandler find_handler(const Url& url) {
  Schemes& known = schemes();
  const MutexLock lock(known.mutex);
  if (const auto found = known.registered.find(url.scheme); found != known.registered.end()) {
    return found->second;
  }
  std::set<std::string> names;
  for (const auto& entry : known.built_in) names.insert(entry.first);
  for (const auto& entry : known.registered) names.insert(entry.first);
  std::string list;
  for (const std::string& name : names) list += concat(list.empty() ? "" : ", ", name, "://");
  url.source.reject(concat("has an unknown scheme; the known ones are ", list));
}

Opener registered_scheme(const Url& url, const Participant& self) {
  return [=, handler = find_handler(url)](TimePoint deadline, const std::stop_token& stop) {
    const std::string who = concat("the handler of ", url.scheme, "://");
    std::shared_ptr<Store> store;
    try {
      store = handler({url.source.value, url.location, url.parameters, self.rank, self.world_size,
                       self.credentials.token, timeout_until(deadline), stop, self.credentials.tls});
    } catch (const Error&) {
      throw;
    } catch (const std::exception& error) {
      throw Error(ErrorCode::unavailable, concat(who, " failed: ", error.what()));
    }
    if (!store) throw Error(ErrorCode::unavailable, concat(who, " returned no store"));
    return opened_by_application(std::move(store));
  };
}

}  // namespace

Opener opener_for(const Url& url, const Participant& self) {
  const auto found = schemes().built_in.find(url.scheme);
  if (found == schemes().built_in.end()) return registered_scheme(url, self);
  if (found->second == nullptr) url.source.reject("names no store; give its address");
  Url unread = url;
  Opener opener = found->second(unread, self);
  unread.reject_leftovers();
  return opener;
}

OpenedStore opened_by_application(std::shared_ptr<Store> store) {
  const Store* base = store.get();
  while (const auto* prefixed = dynamic_cast<const PrefixStore*>(base))
    base = prefixed->underlying_store().get();
  std::string host = "127.0.0.1";
  if (const auto* tcp = dynamic_cast<const TcpStore*>(base)) host = tcp->local_ip();
  if (const auto* c10d = dynamic_cast<const C10dStore*>(base)) host = c10d->local_ip();
#ifdef ROLLCALL_HAS_ETCD
  if (const auto* etcd = dynamic_cast<const EtcdStore*>(base)) host = etcd->local_ip();
#endif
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
  const detail::MutexLock lock(known.mutex);
  if (known.built_in.contains(name) || !known.registered.emplace(name, std::move(handler)).second) {
    given.reject("has a handler already");
  }
}

}  // namespace rollcall
