#include "store/tcp/hosting.h"

#include <algorithm>
#include <list>

#include "base/fork.h"
#include "base/text.h"
#include "net/socket.h"
#include "store/tcp/dial.h"
#include "store/tcp/server.h"
#include "store/tcp/table_service.h"

namespace rollcall::detail {
namespace {

// Where a master may listen, best first. A host's own name often stands for 127.0.1.1 there, for an address
// that only a router has, or for nothing yet, while other hosts reach it by that name all the same.
std::vector<Address> listening_choices(const Endpoint& endpoint) {
  if (numeric_address(endpoint) || to_lower(endpoint.host) == "localhost") return resolve(endpoint);
  std::vector<Address> choices;
  try {
    choices = resolve(endpoint);
  } catch (const Error&) {
    // Every interface, then.
  }
  std::erase_if(choices, [](const Address& address) { return address.is_loopback(); });
  choices.push_back(resolve({"::", endpoint.port}).front());
  return choices;
}

Fd listen_on_first(const std::vector<Address>& choices) {
  for (std::size_t i = 0;; ++i) {
    try {
      return listen_on(choices[i]);
    } catch (const SystemError& error) {
      if (error.number() == EADDRINUSE || i + 1 == choices.size()) throw;
    }
  }
}

bool overlap(const Address& one, const Address& other) {
  return one.endpoint().port == other.endpoint().port &&
         (one.is_wildcard() || other.is_wildcard() || one.endpoint() == other.endpoint());
}

}  // namespace

void JobList::add(const std::optional<std::string>& job) {
  const MutexLock lock(mutex_);
  jobs_.insert(job);
}

void JobList::remove(const std::optional<std::string>& job) {
  const MutexLock lock(mutex_);
  jobs_.erase(jobs_.find(job));
}

void JobList::admit(const Greeting& greeting) const {
  const MutexLock lock(mutex_);
  if (!greeting.job || jobs_.contains(std::nullopt) || jobs_.contains(greeting.job)) return;
  throw Error(ErrorCode::join_conflict, concat("it serves another job, not the one with run id ",
                                               quote(*greeting.job), "; give each job a port of its own"));
}

struct Hosting::Hosted {
  Hosted(Fd listener, const TcpStoreOptions& options)
      : address(local_address(listener.get())), credentials(credentials_of(options)) {
    jobs.add(options.run_id);
    server.emplace(
        std::move(listener), credentials, [this](const Greeting& greeting) { jobs.admit(greeting); },
        [&options](Loop&) { return std::make_unique<TableService>(options.limits); });
  }

  const Address address;
  const Credentials credentials;
  int shares = 1;
  JobList jobs;
  std::optional<StoreServer> server;
};

struct Hosting::Registry {
  Mutex mutex;  // It is held while a server stops, so that the next master finds the port free.
  std::list<Hosted> servers ROLLCALL_GUARDED_BY(mutex);
};

Hosting::Hosting(const TcpStoreOptions& options)
    : job_(options.run_id), endpoint_(parse_endpoint({"endpoint", options.endpoint})) {
  const std::vector<Address> choices = listening_choices(endpoint_);
  Registry& registry = per_process<Registry>();
  const MutexLock lock(registry.mutex);
  const auto found = std::ranges::find_if(registry.servers, [&](const Hosted& hosted) {
    return std::ranges::any_of(choices,
                               [&](const Address& choice) { return overlap(choice, hosted.address); });
  });
  if (found == registry.servers.end()) {
    hosted_ = &registry.servers.emplace_back(listen_on_first(choices), options);
    endpoint_.port = hosted_->address.endpoint().port;
    return;
  }
  if (found->credentials.token != options.token || found->credentials.tls != options.tls) {
    throw Error(ErrorCode::unauthenticated,
                concat("this process already hosts a store on ", endpoint_.to_string(),
                       ", with another token or TLS setting"));
  }
  hosted_ = &*found;
  hosted_->jobs.add(job_);
  ++hosted_->shares;
}

Hosting::~Hosting() {
  Registry& registry = per_process<Registry>();
  const MutexLock lock(registry.mutex);
  if (--hosted_->shares > 0) {
    hosted_->jobs.remove(job_);
  } else {
    registry.servers.remove_if([this](const Hosted& hosted) { return &hosted == hosted_; });
  }
}

Endpoint Hosting::local_endpoint() const {
  return hosted_->address.is_wildcard() ? Endpoint{"127.0.0.1", endpoint_.port} : hosted_->address.endpoint();
}

}  // namespace rollcall::detail
