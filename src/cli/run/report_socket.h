#pragma once

#include <optional>
#include <string>

#include "base/system.h"

namespace rollcall::detail {

/// Receives the reports of rendezvous/report.h, under a random name. It drops them when it is full, which may
/// be after ten.
class ReportSocket {
 public:
  /// Throws SystemError.
  ReportSocket();

  /// The value for ROLLCALL_REPORT_SOCKET.
  const std::string& name() const { return name_; }
  int fd() const { return socket_.get(); }

  /// The oldest report, if there is one. Never blocks.
  std::optional<std::string> receive() const;

 private:
  std::string name_;
  Fd socket_;
};

}  // namespace rollcall::detail
