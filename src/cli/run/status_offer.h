#pragma once

#include <optional>
#include <string>

#include "cli/common/token_server.h"
#include "cli/run/output_relay.h"

namespace rollcall::detail {

/// Says how to look into a job, and gives its token to this user's other commands for as long as it lives.
class StatusOffer {
 public:
  /// `master` is what `rollcall status --master` needs. `endpoint` is the HOST:PORT under which the token is
  /// offered, and is empty for a store that has no token.
  StatusOffer(const std::string& master, const std::string& endpoint, const Credentials& credentials,
              OutputRelay& output);

 private:
  std::optional<TokenServer> token_server_;
};

}  // namespace rollcall::detail
