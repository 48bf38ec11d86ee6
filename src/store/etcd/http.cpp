#include "store/etcd/http.h"

#include <curl/curl.h>
#include <dlfcn.h>
#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/exit.h"
#include "base/fork.h"
#include "base/text.h"
#include "store/core/timings.h"

namespace rollcall::detail {
namespace {

// libcurl brings some thirty libraries with it, so only a process that uses etcd loads it.
struct Curl {
  static const Curl& get() {
    static const Curl curl;
    return curl;
  }

  Curl() {
    global_init(CURL_GLOBAL_DEFAULT);
    protect_from_exit();
  }

  void* find(const char* name) const {
    void* const function = library != nullptr ? ::dlsym(library, name) : nullptr;
    if (function != nullptr) return function;
    throw Error(ErrorCode::unavailable,
                "etcd is reached through libcurl.so.4, version 7.68 or later, which is not installed");
  }

  void* const library = ::dlopen("libcurl.so.4", RTLD_NOW | RTLD_LOCAL);

#define ROLLCALL_CURL_FUNCTION(name)                                                                        \
  decltype(&::curl_##name) name = reinterpret_cast<decltype(&::curl_##name)>(find("curl_" #name)) /* NOLINT \
                                                                                                   */
  ROLLCALL_CURL_FUNCTION(global_init);
  ROLLCALL_CURL_FUNCTION(easy_init);
  ROLLCALL_CURL_FUNCTION(easy_cleanup);
  ROLLCALL_CURL_FUNCTION(easy_setopt);
  ROLLCALL_CURL_FUNCTION(easy_getinfo);
  ROLLCALL_CURL_FUNCTION(easy_strerror);
  ROLLCALL_CURL_FUNCTION(multi_init);
  ROLLCALL_CURL_FUNCTION(multi_cleanup);
  ROLLCALL_CURL_FUNCTION(multi_add_handle);
  ROLLCALL_CURL_FUNCTION(multi_remove_handle);
  ROLLCALL_CURL_FUNCTION(multi_perform);
  ROLLCALL_CURL_FUNCTION(multi_poll);
  ROLLCALL_CURL_FUNCTION(multi_wakeup);
  ROLLCALL_CURL_FUNCTION(multi_info_read);
  ROLLCALL_CURL_FUNCTION(slist_append);
  ROLLCALL_CURL_FUNCTION(slist_free_all);
#undef ROLLCALL_CURL_FUNCTION
};

std::size_t keep_received(char* bytes, std::size_t, std::size_t count, void* received) noexcept {
  try {
    static_cast<std::string*>(received)->append(bytes, count);
    return count;
  } catch (const std::exception&) {
    return 0;  // Fails the transfer.
  }
}

curl_socket_t open_curl_socket(void* latest, curlsocktype, curl_sockaddr* address) noexcept {
  const int fd = ::socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol);
  close_on_fork(fd);
  return *static_cast<int*>(latest) = fd;
}

int close_curl_socket(void* latest, curl_socket_t fd) noexcept {
  if (*static_cast<int*>(latest) == fd) *static_cast<int*>(latest) = -1;
  keep_on_fork(fd);
  return ::close(fd);
}

}  // namespace

struct HttpClient::Handles {
  ~Handles() {
    curl.multi_remove_handle(multi, easy);
    curl.easy_cleanup(easy);
    curl.multi_cleanup(multi);
    curl.slist_free_all(headers);
  }

  template <class Value>
  void set(CURLoption option, Value value) {
    curl.easy_setopt(easy, option, value);
  }

  // Does what can be done without blocking. Whether the caller has something new to look at.
  bool perform() {
    const ExitGate gate;
    if (!gate.is_open()) throw Error(ErrorCode::cancelled, "the process is exiting");
    const std::size_t before = received.size();
    int count = 0;
    curl.multi_perform(multi, &count);
    if (const CURLMsg* message = curl.multi_info_read(multi, &count)) end(message->data.result);
    return ended || received.size() > before;
  }

  void set_headers(const std::string& token) {
    if (headers != nullptr && token == token_in_headers) return;
    curl_slist* list = nullptr;
    // With the last header, a member that has no leader says so instead of staying silent.
    for (const char* header : {"Content-Type: application/json", "Expect:", "Grpc-Metadata-Hasleader: true"})
      list = curl.slist_append(list, header);
    if (!token.empty()) list = curl.slist_append(list, concat("Authorization: ", escape(token)).c_str());
    set(CURLOPT_HTTPHEADER, list);
    curl.slist_free_all(std::exchange(headers, list));
    token_in_headers = token;
  }

  bool problem_has(std::string_view words) const { return problem.find(words) != std::string::npos; }

  void end(CURLcode result) {
    ended = true;
    outcome = result;
    if (result == CURLE_OK) return;
    problem = details.front() != '\0' ? details.data() : curl.easy_strerror(result);
    if (result == CURLE_SSL_CERTPROBLEM || result == CURLE_SSL_CACERT_BADFILE) {
      throw Error(ErrorCode::invalid_argument, concat("cannot use the TLS files for etcd: ", problem));
    }
    // A server's refusal of our certificate has no code of its own.
    if (result == CURLE_PEER_FAILED_VERIFICATION || problem_has("certificate") || problem_has("unknown ca") ||
        problem_has("alert handshake failure") || problem_has("alert protocol version")) {
      throw Error(ErrorCode::unauthenticated, concat("TLS with ", url, " failed: ", problem));
    }
    if (problem_has("wrong version number")) {
      throw Error(ErrorCode::unavailable,
                  concat("TLS with ", url, " failed, as the server does not speak it: ", problem));
    }
  }

  const Curl& curl = Curl::get();
  CURLM* const multi = curl.multi_init();
  CURL* const easy = curl.easy_init();
  curl_slist* headers = nullptr;
  std::string token_in_headers;
  int socket = -1;  // The one that was opened last, while it is open.
  CURLcode outcome = CURLE_OK;
  std::array<char, CURL_ERROR_SIZE> details{};
  std::string url;
  std::string body;
  std::string received;
  std::string problem;
  bool ended = true;
};

HttpClient::HttpClient(const EtcdStoreOptions& options) : handles_(std::make_unique<Handles>()) {
  Handles& h = *handles_;
  if (h.multi == nullptr || h.easy == nullptr) throw Error(ErrorCode::unavailable, "libcurl cannot start");
  // CURLOPT_QUICK_EXIT, since 7.87. Without it, giving up on a member waits for the look-up of its name.
  constexpr auto kAbandonLookUps = static_cast<CURLoption>(CURLOPTTYPE_LONG + 322);
  h.set(kAbandonLookUps, 1L);
  h.set(CURLOPT_HTTP_VERSION, long{CURL_HTTP_VERSION_1_1});
  h.set(CURLOPT_NOSIGNAL, 1L);
  const auto keepalive = static_cast<long>(store_keepalive_interval(options.silence_timeout).count());
  h.set(CURLOPT_TCP_KEEPALIVE, 1L);
  h.set(CURLOPT_TCP_KEEPIDLE, keepalive);
  h.set(CURLOPT_TCP_KEEPINTVL, keepalive);
  h.set(CURLOPT_PROXY, "");  // A site's web proxy is no way to its cluster.
  h.set(CURLOPT_ERRORBUFFER, h.details.data());
  h.set(CURLOPT_OPENSOCKETFUNCTION, open_curl_socket);
  h.set(CURLOPT_CLOSESOCKETFUNCTION, close_curl_socket);
  h.set(CURLOPT_OPENSOCKETDATA, &h.socket);
  h.set(CURLOPT_CLOSESOCKETDATA, &h.socket);
  h.set(CURLOPT_WRITEFUNCTION, keep_received);
  h.set(CURLOPT_WRITEDATA, &h.received);
  if (!options.ca_file.empty()) {
    h.set(CURLOPT_CAINFO, options.ca_file.c_str());
    h.set(CURLOPT_CAPATH, nullptr);
  }
  if (!options.cert_file.empty()) h.set(CURLOPT_SSLCERT, options.cert_file.c_str());
  if (!options.key_file.empty()) h.set(CURLOPT_SSLKEY, options.key_file.c_str());
}

HttpClient::~HttpClient() = default;

void HttpClient::post(const std::string& url, std::string body, const std::string& token) {
  Handles& h = *handles_;
  h.curl.multi_remove_handle(h.multi, h.easy);
  h.set_headers(token);
  h.url = url;
  h.body = std::move(body);
  h.received.clear();
  h.problem.clear();
  h.details.front() = '\0';
  h.ended = false;
  h.set(CURLOPT_URL, h.url.c_str());
  h.set(CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(h.body.size()));
  h.set(CURLOPT_POSTFIELDS, h.body.data());
  h.curl.multi_add_handle(h.multi, h.easy);
}

void HttpClient::advance(TimePoint deadline) {
  constexpr std::chrono::milliseconds kLongestPoll{60'000};
  Handles& h = *handles_;
  if (h.perform()) return;
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
  h.curl.multi_poll(h.multi, nullptr, 0, static_cast<int>(std::clamp(left, {}, kLongestPoll).count()),
                    nullptr);
  h.perform();
}

void HttpClient::wake() { handles_->curl.multi_wakeup(handles_->multi); }

std::string& HttpClient::received() { return handles_->received; }

bool HttpClient::has_ended() const { return handles_->ended; }

const std::string& HttpClient::problem() const { return handles_->problem; }

std::int64_t HttpClient::progress() const {
  curl_off_t sent = 0;
  handles_->curl.easy_getinfo(handles_->easy, CURLINFO_SIZE_UPLOAD_T, &sent);
  int unacknowledged = 0;
  if (handles_->socket >= 0) ::ioctl(handles_->socket, SIOCOUTQ, &unacknowledged);
  return sent - unacknowledged + std::ssize(handles_->received);
}

bool HttpClient::was_hung_up_on() const {
  const CURLcode outcome = handles_->outcome;
  return outcome == CURLE_GOT_NOTHING || outcome == CURLE_RECV_ERROR ||
         outcome == CURLE_UNSUPPORTED_PROTOCOL || outcome == CURLE_WEIRD_SERVER_REPLY ||
         (outcome == CURLE_SSL_CONNECT_ERROR && handles_->url.starts_with("https"));
}

bool HttpClient::has_connected() const {
  long connections = 0;
  handles_->curl.easy_getinfo(handles_->easy, CURLINFO_NUM_CONNECTS, &connections);
  return connections > 0;
}

int HttpClient::status() const {
  long status = 0;
  handles_->curl.easy_getinfo(handles_->easy, CURLINFO_RESPONSE_CODE, &status);
  return static_cast<int>(status);
}

std::string HttpClient::local_ip() const {
  const char* address = nullptr;
  handles_->curl.easy_getinfo(handles_->easy, CURLINFO_LOCAL_IP, &address);
  return address != nullptr ? address : "";
}

}  // namespace rollcall::detail
