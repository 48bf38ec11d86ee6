#include "cli/status/metrics_server.h"

#include <kj/async-io.h>
#include <kj/compat/http.h>

#include <iostream>

#include "base/clock.h"
#include "base/text.h"
#include "cli/common/timings.h"
#include "net/socket.h"

namespace rollcall::detail {
namespace {

class MetricsService final : public kj::HttpService {
 public:
  MetricsService(const kj::HttpHeaderTable& headers,
                 const std::function<std::optional<std::string>()>& scrape, kj::PromiseFulfiller<void>& ended)
      : headers_(headers), scrape_(scrape), ended_(ended) {}

  kj::Promise<void> request(kj::HttpMethod method, kj::StringPtr url, const kj::HttpHeaders&,
                            kj::AsyncInputStream&, Response& response) override {
    const std::string_view path = split(url.cStr(), '?').front();
    if (path != "/metrics") return send(response, 404, "Not Found", "the metrics are at /metrics\n");
    if (method != kj::HttpMethod::GET) return send(response, 405, "Method Not Allowed", "use GET\n");
    // A frozen worker makes each look take seconds, so the requests that came meanwhile share its result.
    if (Clock::now() >= fresh_until_) look();
    if (metrics_) return send(response, 200, "OK", *metrics_);
    if (!problem_.empty()) return send(response, 503, "Service Unavailable", problem_);
    return send(response, 503, "Service Unavailable", "the job has ended\n").attach(kj::defer([this] {
      ended_.fulfill();
    }));
  }

 private:
  void look() {
    problem_.clear();
    try {
      metrics_ = scrape_();
    } catch (const Error& error) {
      metrics_.reset();
      problem_ = concat(error.what(), '\n');
    }
    fresh_until_ = deadline_after(kTimeToShareAScrape);
  }

  kj::Promise<void> send(Response& response, unsigned status, kj::StringPtr reason, const std::string& text) {
    kj::HttpHeaders headers(headers_);
    headers.set(kj::HttpHeaderId::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8");
    kj::String body = kj::heapString(text.data(), text.size());
    kj::Own<kj::AsyncOutputStream> stream = response.send(status, reason, headers, body.size());
    kj::Promise<void> written = stream->write(body.begin(), body.size());
    return written.attach(kj::mv(stream), kj::mv(body));
  }

  const kj::HttpHeaderTable& headers_;
  const std::function<std::optional<std::string>()>& scrape_;
  kj::PromiseFulfiller<void>& ended_;
  std::optional<std::string> metrics_;
  std::string problem_;  // Why there are no metrics, unless the job has ended.
  TimePoint fresh_until_{};
};

Endpoint with_default_host(const Setting& address) {
  std::string_view text = trim(address.value);
  if (text.starts_with(':')) text.remove_prefix(1);
  if (text.empty() || text.find_first_not_of("0123456789") != std::string_view::npos)
    return parse_endpoint(address);
  return {"127.0.0.1", static_cast<int>(Setting{address.name, std::string(text)}.as_integer(0, 65535))};
}

}  // namespace

void serve_metrics(const Setting& address, const std::function<std::optional<std::string>()>& scrape) {
  const Fd socket = listen_on(with_default_host(address));
  const Address bound = local_address(socket.get());
  if (!bound.is_loopback())
    std::cerr << "rollcall: anyone who can reach this port can read the job's metrics\n";
  std::cout << "serving metrics at http://" << bound.endpoint().to_string() << "/metrics" << std::endl;

  kj::AsyncIoContext io = kj::setupAsyncIo();
  auto ended = kj::newPromiseAndFulfiller<void>();
  const kj::HttpHeaderTable headers;
  MetricsService service(headers, scrape, *ended.fulfiller);
  kj::HttpServer server(io.provider->getTimer(), headers, service);
  kj::Own<kj::ConnectionReceiver> listener = io.lowLevelProvider->wrapListenSocketFd(socket.get());
  server.listenHttp(*listener).exclusiveJoin(kj::mv(ended.promise)).wait(io.waitScope);
}

}  // namespace rollcall::detail
