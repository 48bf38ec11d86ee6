#include "store/etcd/cluster.h"

#include <algorithm>

#include "base/log.h"
#include "base/retry.h"
#include "net/endpoint.h"
#include "store/core/interruptible_poll.h"
#include "store/core/rules.h"
#include "store/core/silence_meter.h"

namespace rollcall::detail {
namespace {

enum GrpcCode {
  kGrpcCancelled = 1,
  kGrpcUnknown = 2,
  kGrpcDeadlineExceeded = 4,
  kGrpcNotFound = 5,
  kGrpcPermissionDenied = 7,
  kGrpcResourceExhausted = 8,
  kGrpcInternal = 13,
  kGrpcUnavailable = 14,
  kGrpcUnauthenticated = 16,
};

constexpr const char* kNeedsTls = " speaks TLS; add ?ca_file=PATH or ?tls=true to the URL, or use https";

bool says(const EtcdAnswer& answer, std::string_view words) {
  return answer.error.find(words) != std::string::npos;
}

bool is_transient(const EtcdAnswer& answer) {
  const int code = answer.error_code;
  return code == kGrpcCancelled || code == kGrpcUnknown || code == kGrpcDeadlineExceeded ||
         code == kGrpcInternal || code == kGrpcUnavailable ||
         (code == kGrpcResourceExhausted && says(answer, "too many requests")) ||
         says(answer, "not supported for learner");  // Its code depends on etcd's version.
}

// A request without a token, or with one that has expired or predates a change of roles.
bool needs_login(const EtcdAnswer& answer) {
  return says(answer, "user name is empty") || says(answer, "invalid auth token") ||
         says(answer, "revision of auth store is old");
}

std::vector<std::string> member_urls(const EtcdStoreOptions& options) {
  if (options.endpoints.empty())
    throw Error(ErrorCode::invalid_argument, "an EtcdStore needs at least one endpoint");
  const bool has_tls_file = !(options.ca_file + options.cert_file + options.key_file).empty();
  std::vector<std::string> urls;
  for (const std::string& given : options.endpoints) {
    if (given.find('@') != std::string::npos) {
      throw Error(ErrorCode::invalid_argument,
                  "an etcd endpoint must not hold a user or password; give them in their own options");
    }
    std::string_view address = trim(given);
    std::string scheme = has_tls_file ? "https" : "http";
    if (const std::size_t end = address.find("://"); end != std::string_view::npos) {
      scheme = to_lower(address.substr(0, end));
      address.remove_prefix(end + 3);
    }
    if (scheme != "http" && scheme != "https")
      Setting{"etcd endpoint", given}.reject("must use http or https");
    urls.push_back(
        concat(scheme, "://", parse_endpoint({"etcd endpoint", std::string(address)}).to_string()));
  }
  return urls;
}

std::string comma_separated(const std::vector<std::string>& urls) {
  std::string text;
  for (const std::string& url : urls) text += concat(text.empty() ? "" : ",", url);
  return text;
}

}  // namespace

EtcdCluster::EtcdCluster(EtcdStoreOptions options)
    : options_(std::move(options)),
      urls_(member_urls(options_)),
      name_(comma_separated(urls_)),
      on_stop_(options_.stop, [this, process = ProcessTag()] {
        if (!process.is_inherited()) fail(store_stopped(name_));
      }) {
  connect();
}

void EtcdCluster::connect() {
  const TimePoint start = Clock::now();
  const TimePoint deadline = deadline_after(options_.connect_timeout);
  Retry retry("etcd", deadline, failed_.get_token(), "store");
  const std::string probe = EtcdTransaction{.then = {etcd_read(options_.prefix + '/', false)}}.to_json();
  std::unique_ptr<HttpClient> client = borrow();
  Try turn{*client, kFirstEtcdAttempt, {std::max(deadline, start + kStoreGracePeriod)}};
  for (std::size_t tries = 1;; ++tries) {
    const std::string& url = urls_[member_];
    if (const std::optional<EtcdAnswer> answer = attempt(turn, "/v3/kv/txn", probe)) {
      if (answer->error_code != 0) throw refusal(*answer);
      first_member_ = url.substr(url.find("://") + 3);
      break;
    }
    if (client->has_ended() && client->was_hung_up_on()) check_scheme(url, turn.bounds.deadline);
    if (Clock::now() >= deadline) {
      throw Error(ErrorCode::timeout, concat("timed out after ", options_.connect_timeout,
                                             " trying to reach etcd: ", turn.problem));
    }
    if (tries % urls_.size() == 0) turn.patience = std::min(2 * turn.patience, kLongestEtcdAttempt);
    retry.back_off(turn.problem);
  }
  local_ip_ = client->local_ip();
  clients_.put(std::move(client));
}

// A member that hangs up may be starting, or may want https where it was given http, or the reverse. Only the
// other scheme's working tells them apart.
void EtcdCluster::check_scheme(const std::string& url, TimePoint deadline) {
  const bool uses_tls = url.starts_with("https");
  HttpClient client(options_);
  client.post(concat(uses_tls ? "http" : "https", url.substr(url.find("://")), "/version"), "");
  try {
    pump(client, std::min(deadline, deadline_after(kFirstEtcdAttempt)), {}, [] { return true; });
    // A server with TLS may answer plain HTTP with a 400.
    if (!client.has_ended() || !client.problem().empty() || client.status() == 400) return;
  } catch (const Error& error) {
    if (error.code() == ErrorCode::cancelled) throw;
    if (error.code() != ErrorCode::unauthenticated) return;
  }
  throw Error(
      ErrorCode::unauthenticated,
      concat("etcd at ", url,
             uses_tls ? " does not speak TLS; leave out tls, ca_file, cert_file and key_file" : kNeedsTls));
}

EtcdCluster::Reply EtcdCluster::call(std::string_view path, const std::string& body, const EtcdBounds& bounds,
                                     int tolerated) {
  std::unique_ptr<HttpClient> client = borrow();
  SilenceMeter silence(options_.silence_timeout);
  Duration allowed = kFirstEtcdAttempt;
  std::optional<Retry> retry;  // Made at the first failure.
  for (bool repeated = false;; repeated = true) {
    Try turn{*client, timeout_until(silence.start_sleep(deadline_after(allowed))), bounds};
    if (std::optional<EtcdAnswer> answer = attempt(turn, path, body)) {
      repeated = repeated || client->has_connected();
      clients_.put(std::move(client));
      if (answer->error_code != 0 && answer->error_code != tolerated) throw refusal(*answer);
      return {std::move(*answer), repeated};
    }
    log_info("trying etcd again: ", turn.problem);
    if (!client->has_ended()) allowed = std::min(2 * allowed, kLongestEtcdAttempt);
    if (!retry) retry.emplace("etcd", bounds.deadline, bounds.stop, "store");
    retry->back_off(turn.problem);
    check_running(bounds.stop);
    silence.end_sleep();
    if (Clock::now() >= bounds.deadline) throw Error(ErrorCode::timeout, turn.problem);
    if (silence.has_expired()) {
      throw SilentStoreError(store_lost(
          name_, concat("no member has served a request for ", silence.limit(), "; last, ", turn.problem)));
    }
  }
}

// Tries the member in use, and logs in if that asks for it. Without a final answer, it moves on to the next
// member.
std::optional<EtcdAnswer> EtcdCluster::attempt(Try& turn, std::string_view path, const std::string& body) {
  std::size_t member = member_;
  const std::string& url = urls_[member];
  std::optional<EtcdAnswer> answer = ask(turn, concat(url, path), body, token());
  // etcd has carried out nothing of a request that it refuses for its token.
  for (int logins = 0; answer && needs_login(*answer) && !options_.user.empty() && logins < 3; ++logins) {
    answer = ask(turn, url + "/v3/auth/authenticate", etcd_login(options_.user, options_.password), "");
    if (answer && says(*answer, "authentication is not enabled")) answer = EtcdAnswer();
    if (!answer || answer->error_code != 0) break;
    const std::string fresh = answer->token;
    {
      const MutexLock lock(mutex_);
      token_ = fresh;
    }
    answer = ask(turn, concat(url, path), body, fresh);
  }
  if (!answer) member_.compare_exchange_strong(member, (member + 1) % urls_.size());
  return answer;
}

std::optional<EtcdAnswer> EtcdCluster::ask(Try& turn, const std::string& url, const std::string& body,
                                           const std::string& token) {
  HttpClient& client = turn.client;
  client.post(url, body, token);
  // The request's headers and a short body are acknowledged at once even by a frozen member's host.
  constexpr std::int64_t kShortRequest = 4096;
  for (std::int64_t moved = kShortRequest;; moved = client.progress()) {
    pump(client, std::min(turn.bounds.deadline, deadline_after(turn.patience)), turn.bounds.stop,
         [] { return true; });
    if (client.has_ended() || client.progress() <= moved || Clock::now() >= turn.bounds.deadline) break;
  }

  const std::string member = url.substr(0, url.find("/v3/"));
  const std::string_view reply = trim(client.received());
  if (!client.has_ended()) {
    turn.problem = concat(member, " does not answer");
  } else if (!client.problem().empty()) {
    turn.problem = concat(member, ": ", client.problem());
  } else if (std::optional<EtcdAnswer> answer = parse_etcd_answer(reply)) {
    if (!is_transient(*answer) || needs_login(*answer)) return answer;
    turn.problem = concat(member, ": ", escape(answer->error));
  } else if (reply.starts_with("CommonName of client")) {
    throw Error(ErrorCode::unauthenticated,
                concat("etcd at ", member,
                       " has authentication on, and its gateway then refuses a client certificate "
                       "that has a common name; use one without, and log in with ROLLCALL_ETCD_USER and "
                       "ROLLCALL_ETCD_PASSWORD"));
  } else if (reply.starts_with("Client sent an HTTP request to an HTTPS server")) {
    throw Error(ErrorCode::unauthenticated, concat("etcd at ", member, kNeedsTls));
  } else {
    turn.problem = concat("the program at ", member, " is not etcd's v3 gateway: it answered ",
                          client.status(), ' ', quote(reply));
    // A load balancer says 5xx while its members are away.
    if (client.status() < 500) throw Error(ErrorCode::unavailable, turn.problem);
  }
  return std::nullopt;
}

std::string EtcdCluster::token() {
  const MutexLock lock(mutex_);
  return token_;
}

bool EtcdCluster::clean_up(const EtcdTransaction& transaction, TimePoint deadline) {
  std::unique_ptr<HttpClient> client = borrow();
  for (std::size_t i = 0; i < urls_.size(); ++i) {
    client->post(urls_[(member_ + i) % urls_.size()] + "/v3/kv/txn", transaction.to_json(), token());
    while (!client->has_ended() && Clock::now() < deadline) client->advance(deadline);
    if (parse_etcd_answer(client->received()).value_or(EtcdAnswer()).succeeded) return true;
  }
  return false;
}

void EtcdCluster::watch(std::string_view first, std::string_view last, const EtcdBounds& bounds,
                        const std::function<bool(const EtcdAnswer&)>& wants_more) {
  HttpClient client(options_);  // Only closing its connection ends a watch, so there is nothing to reuse.
  client.post(urls_[member_] + "/v3/watch",
              concat(R"({"create_request":{"filters":["NODELETE"],"key":)", etcd_bytes(first),
                     R"(,"range_end":)", etcd_bytes(concat(last, '\0')), "}}"),
              token());
  bool broken = false;
  pump(client, std::min(bounds.deadline, deadline_after(kLongestEtcdWatch)), bounds.stop, [&] {
    std::string& stream = client.received();
    for (std::size_t end = stream.find('\n'); end != std::string::npos; end = stream.find('\n')) {
      const std::optional<EtcdAnswer> answer = parse_etcd_answer(std::string_view(stream).substr(0, end));
      stream.erase(0, end + 1);
      broken = !answer || answer->error_code != 0 || answer->watch_cancelled;
      if (broken || !wants_more(*answer)) return false;
    }
    return true;
  });
  if (broken || client.has_ended()) pause(kEtcdWatchPause, bounds);
}

void EtcdCluster::pump(HttpClient& client, TimePoint deadline, const std::stop_token& stop,
                       const std::function<bool()>& go_on) {
  const std::stop_callback on_stop(stop, [&] { client.wake(); });
  const std::stop_callback on_failure(failed_.get_token(), [&] { client.wake(); });
  do {
    check_running(stop);
    client.advance(deadline);
  } while (go_on() && !client.has_ended() && Clock::now() < deadline);
}

void EtcdCluster::pause(Duration duration, const EtcdBounds& bounds) {
  const TimePoint end = std::min(bounds.deadline, deadline_after(duration));
  InterruptiblePoll wait;
  const std::stop_callback on_stop(bounds.stop, [&] { wait.interrupt(); });
  const std::stop_callback on_failure(failed_.get_token(), [&] { wait.interrupt(); });
  for (check_running(bounds.stop); Clock::now() < end; check_running(bounds.stop)) wait.sleep(-1, 0, end);
}

void EtcdCluster::fail(const Error& error) {
  if (const MutexLock lock(mutex_); !failure_) failure_ = error;
  failed_.request_stop();
}

void EtcdCluster::check_running(const std::stop_token& stop) {
  if (const MutexLock lock(mutex_); failure_) throw Error(*failure_);
  if (stop.stop_requested()) throw store_stopped(name_);
}

Error EtcdCluster::refusal(const EtcdAnswer& answer) const {
  ErrorCode code = ErrorCode::unavailable;
  std::string advice;
  if (says(answer, "too large") || says(answer, "larger than max")) code = ErrorCode::too_large;
  if (answer.error_code == kGrpcPermissionDenied || answer.error_code == kGrpcUnauthenticated ||
      needs_login(answer) || says(answer, "authentication failed")) {
    code = ErrorCode::unauthenticated;
    advice = options_.user.empty() ? "; set ROLLCALL_ETCD_USER and ROLLCALL_ETCD_PASSWORD"
                                   : concat("; the user is ", quote(options_.user),
                                            ", who must be allowed to read and write the keys under ",
                                            quote(options_.prefix + '/'));
  }
  if (says(answer, "database space exceeded")) advice = "; start etcd with --auto-compaction-retention=1h";
  if (answer.error_code == kGrpcNotFound) advice = "; the job's keys have expired";
  return {code, concat("etcd at ", name_, " refused a request: ", escape(answer.error), advice)};
}

std::unique_ptr<HttpClient> EtcdCluster::borrow() {
  std::unique_ptr<HttpClient> client = clients_.take();
  return client ? std::move(client) : std::make_unique<HttpClient>(options_);
}

}  // namespace rollcall::detail
