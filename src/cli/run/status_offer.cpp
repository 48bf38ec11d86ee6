#include "cli/run/status_offer.h"

#include "base/log.h"

namespace rollcall::detail {

StatusOffer::StatusOffer(const std::string& master, const std::string& endpoint,
                         const Credentials& credentials, OutputRelay& output) {
  try {
    if (!endpoint.empty()) token_server_.emplace(endpoint, credentials);
  } catch (const SystemError& error) {
    log_info("cannot offer the job's token to `rollcall status`: ", error.what());
  }
  const char* const quotes = master.find_first_of("[?") != std::string::npos ? "'" : "";
  output.say(concat("to look into this job: rollcall status --master ", quotes, master, quotes));
}

}  // namespace rollcall::detail
