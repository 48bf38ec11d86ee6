#pragma once

#include <string>

#include "base/exit.h"

namespace rollcall::detail {

/// Hold one around each use of OpenSSL. The library's threads may run during exit(), and this keeps them from
/// using what OpenSSL has freed by then.
class UsingOpenSsl {
 public:
  /// Throws SystemError if OpenSSL has been cleaned up.
  UsingOpenSsl();

 private:
  ExitGate gate_{ExitGate::openssl};
};

/// The reason for this thread's last failure in OpenSSL. It empties the thread's queue of errors.
std::string take_openssl_error();

}  // namespace rollcall::detail
