#include "net/openssl.h"

#include <openssl/crypto.h>
#include <openssl/err.h>

#include "base/system.h"

namespace rollcall::detail {

UsingOpenSsl::UsingOpenSsl() {
#if OPENSSL_VERSION_MAJOR < 4  // Later versions clean nothing up at exit.
  // The destructor of a static may still call shutdown(), so OpenSSL is asked to stay. Only its first user in
  // the process has that choice.
  [[maybe_unused]] static const bool is_set_up =
      ::OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr) == 1 &&
      ::OPENSSL_atexit(close_openssl_gate) == 1;
#endif
  if (!gate_.is_open()) throw SystemError("the process is exiting", ESHUTDOWN);
}

std::string take_openssl_error() {
  const char* const reason = ::ERR_reason_error_string(::ERR_peek_error());
  ::ERR_clear_error();
  return reason != nullptr ? reason : "no reason given";
}

}  // namespace rollcall::detail
