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

bool says(const EtcdAnswer& answer, std::string_view words) {
  return answer.error.find(words) != std::string::npos;
}

bool is_transient(const EtcdAnswer& answer) {
  const int code = answer.error_code;
  return code == kGrpcCancelled || code == kGrpcUnknown || code == kGrpcDeadlineExceeded ||
         code == kGrpcInternal || code == kGrpcUnavailable ||
         (code == kGrpcResourceExhausted && says(answer, "too many requests"));
}

std::vector<std::string> member_urls(const EtcdStoreOptions& options) {
  if (options.endpoints.empty())
    throw Error(ErrorCode::invalid_argument, "an EtcdStore needs at least one endpoint");
  const bool has_tls_file = !(options.ca_file + options.cert_file + options.key_file).empty();
  std::vector<std::string> urls;
  for (const std::string& given : options.endpoints) {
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
  std::string problem;
  Duration allowed = kFirstEtcdAttempt;
  for (;; allowed = std::min(2 * allowed, kLongestEtcdAttempt)) {
    const TimePoint limit = std::min(deadline_after(allowed), std::max(deadline, start + kStoreGracePeriod));
    if (const std::optional<EtcdAnswer> answer = attempt(*client, "/v3/kv/txn", probe, limit, {}, problem)) {
      if (answer->error_code != 0) throw refusal(*answer);
      break;
    }
    if (Clock::now() >= deadline) {
      throw Error(ErrorCode::timeout,
                  concat("timed out after ", options_.connect_timeout, " trying to reach etcd: ", problem));
    }
    retry.back_off(problem);
  }
  local_ip_ = client->local_ip();
  clients_.put(std::move(client));
}

EtcdCluster::Reply EtcdCluster::call(std::string_view path, const std::string& body, const EtcdBounds& bounds,
                                     int tolerated) {
  std::unique_ptr<HttpClient> client = borrow();
  SilenceMeter silence(options_.silence_timeout);
  std::string problem;
  Duration allowed = kFirstEtcdAttempt;
  std::optional<Retry> retry;  // Made at the first failure.
  for (bool repeated = false;; repeated = true) {
    const TimePoint limit = silence.start_sleep(std::min(bounds.deadline, deadline_after(allowed)));
    if (std::optional<EtcdAnswer> answer = attempt(*client, path, body, limit, bounds.stop, problem)) {
      repeated = repeated || client->has_connected();
      clients_.put(std::move(client));
      if (answer->error_code != 0 && answer->error_code != tolerated) throw refusal(*answer);
      return {std::move(*answer), repeated};
    }
    log_info("trying etcd again: ", problem);
    if (!client->has_ended()) allowed = std::min(2 * allowed, kLongestEtcdAttempt);
    if (!retry) retry.emplace("etcd", bounds.deadline, bounds.stop, "store");
    retry->back_off(problem);
    check_running(bounds.stop);
    silence.end_sleep();
    if (Clock::now() >= bounds.deadline) throw Error(ErrorCode::timeout, problem);
    if (silence.has_expired()) {
      throw SilentStoreError(store_lost(
          name_, concat("no member has served a request for ", silence.limit(), "; last, ", problem)));
    }
  }
}

// Tries the member in use. If that gives no final answer, says why in `problem` and moves on to the next
// member.
std::optional<EtcdAnswer> EtcdCluster::attempt(HttpClient& client, std::string_view path,
                                               const std::string& body, TimePoint deadline,
                                               const std::stop_token& stop, std::string& problem) {
  std::size_t member = member_;
  const std::string& url = urls_[member];
  client.post(concat(url, path), body);
  pump(client, deadline, stop, [] { return true; });
  if (!client.has_ended()) {
    problem = concat(url, " does not answer");
  } else if (!client.problem().empty()) {
    problem = concat(url, ": ", client.problem());
  } else if (std::optional<EtcdAnswer> answer = parse_etcd_answer(client.received())) {
    if (!is_transient(*answer)) return answer;
    problem = concat(url, ": ", escape(answer->error));
  } else {
    problem = concat("the program at ", url, " is not etcd's v3 gateway: it answered ", client.status(), ' ',
                     quote(trim(client.received())));
    // A load balancer says 5xx while its members are away.
    if (client.status() < 500) throw Error(ErrorCode::unavailable, problem);
  }
  member_.compare_exchange_strong(member, (member + 1) % urls_.size());
  return std::nullopt;
}

bool EtcdCluster::clean_up(const EtcdTransaction& transaction, TimePoint deadline) {
  std::unique_ptr<HttpClient> client = borrow();
  for (std::size_t i = 0; i < urls_.size(); ++i) {
    client->post(urls_[(member_ + i) % urls_.size()] + "/v3/kv/txn", transaction.to_json());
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
                     R"(,"range_end":)", etcd_bytes(concat(last, '\0')), "}}"));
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
  if (says(answer, "too large") || says(answer, "larger than max")) code = ErrorCode::too_large;
  if (answer.error_code == kGrpcPermissionDenied || answer.error_code == kGrpcUnauthenticated ||
      says(answer, "user name is empty")) {
    code = ErrorCode::unauthenticated;
  }
  return {code, concat("etcd at ", name_, " refused a request: ", escape(answer.error),
                       answer.error_code == kGrpcNotFound ? "; the job's keys have expired" : "")};
}

std::unique_ptr<HttpClient> EtcdCluster::borrow() {
  std::unique_ptr<HttpClient> client = clients_.take();
  return client ? std::move(client) : std::make_unique<HttpClient>(options_);
}

}  // namespace rollcall::detail
