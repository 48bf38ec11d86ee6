#include "net/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <algorithm>
#include <cstring>

#include "base/text.h"
#include "net/credentials.h"
#include "net/handshake.h"
#include "net/openssl.h"

namespace rollcall::detail {
namespace {

// Names the way in which the key is derived from the token, so that a later release can offer another.
constexpr std::string_view kKeyIdentity = "rollcall-1";

constexpr std::size_t kRecordBytes = SSL3_RT_MAX_PLAIN_LENGTH;

// Enough to make a system call worthwhile, and little enough to stay in the cache until it is sent.
constexpr std::size_t kMostEncryptedAtOnce = 8 * kRecordBytes;

// Shorter parts are copied together, since each write makes a record of its own.
constexpr std::size_t kWorthOwnRecord = 4096;

// RFC 8446 allows AES-GCM about 2^24 records under one key, which a busy job sends within minutes. OpenSSL
// does not change keys by itself.
constexpr std::uint64_t kRecordsPerKey = 1 << 16;

[[noreturn]] void throw_cannot_start_tls() {
  throw Error(ErrorCode::unavailable, concat("OpenSSL cannot start TLS 1.3: ", take_openssl_error()));
}

}  // namespace

// What OpenSSL calls: for the key, and to move bytes through the session's buffers.
struct TlsSession::Callbacks {
  static TlsSession& session_of(BIO* buffers) { return *static_cast<TlsSession*>(::BIO_get_data(buffers)); }

  static unsigned copy_key(SSL* ssl, unsigned char* key, unsigned room) {
    return session_of(::SSL_get_rbio(ssl)).key_.copy(reinterpret_cast<char*>(key), room);
  }

  static unsigned offer_key(SSL* ssl, const char*, char* identity, unsigned identity_room, unsigned char* key,
                            unsigned room) {
    identity[kKeyIdentity.copy(identity, identity_room - 1)] = '\0';
    return copy_key(ssl, key, room);
  }

  static unsigned find_key(SSL* ssl, const char* identity, unsigned char* key, unsigned room) {
    return identity != nullptr && identity == kKeyIdentity ? copy_key(ssl, key, room) : 0;
  }

  static int read(BIO* buffers, char* data, int size) {
    TlsSession& session = session_of(buffers);
    const std::span<const std::byte> taken = session.input_.take_raw(size);
    ::BIO_clear_flags(buffers, BIO_FLAGS_RWS | BIO_FLAGS_SHOULD_RETRY);
    if (taken.empty()) {
      session.has_run_dry_ = true;
      ::BIO_set_flags(buffers, BIO_FLAGS_READ | BIO_FLAGS_SHOULD_RETRY);
      return -1;
    }
    std::memcpy(data, taken.data(), taken.size());
    if (!session.first_byte_) session.first_byte_ = data[0];
    return static_cast<int>(taken.size());
  }

  // While it decrypts, OpenSSL writes only the alert that ends a connection. That is dropped, as the output
  // belongs to another thread.
  static int write(BIO* buffers, const char* data, int size) noexcept try {
    TlsSession& session = session_of(buffers);
    if (!session.is_decrypting_) session.output_.append(data, size);
    return size;
  } catch (const std::bad_alloc&) {
    return -1;
  }

  static BIO_METHOD* make_buffer_method() {
    BIO_METHOD* const method = ::BIO_meth_new(BIO_TYPE_SOURCE_SINK, "rollcall");
    if (method == nullptr) throw_cannot_start_tls();
    ::BIO_meth_set_read(method, read);
    ::BIO_meth_set_write(method, write);
    ::BIO_meth_set_ctrl(method,
                        [](BIO*, int request, long, void*) { return long{request == BIO_CTRL_FLUSH}; });
    return method;
  }

  static SSL_CTX* make_context() {
    SSL_CTX* const context = ::SSL_CTX_new(::TLS_method());
    if (context == nullptr || SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) != 1 ||
        ::SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256") != 1) {
      ::SSL_CTX_free(context);
      throw_cannot_start_tls();
    }
    // The system's configuration may allow a handshake without an ephemeral key exchange.
    ::SSL_CTX_clear_options(context, SSL_OP_ALLOW_NO_DHE_KEX | SSL_OP_ENABLE_MIDDLEBOX_COMPAT);
    ::SSL_CTX_set_num_tickets(context, 0);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    ::SSL_CTX_set_psk_client_callback(context, offer_key);
    ::SSL_CTX_set_psk_server_callback(context, find_key);
    return context;
  }
};

Error tls_mismatch(bool client_has_it) {
  return {ErrorCode::unauthenticated, concat("only the ", client_has_it ? "client" : "server",
                                             " has TLS on; give both sides the same ROLLCALL_TLS")};
}

TlsSession::TlsSession(Role role, std::string_view token) : role_(role), key_(token_proof(token, "tls", "")) {
  const UsingOpenSsl in_use;
  // Never freed, as threads may outlive main().
  static SSL_CTX* const context = Callbacks::make_context();
  static const BIO_METHOD* const method = Callbacks::make_buffer_method();

  BIO* const buffers = ::BIO_new(method);
  ssl_ = buffers != nullptr ? ::SSL_new(context) : nullptr;
  if (ssl_ == nullptr) {
    ::BIO_free(buffers);
    throw_cannot_start_tls();
  }
  ::BIO_set_data(buffers, this);
  ::BIO_set_init(buffers, 1);
  ::SSL_set_bio(ssl_, buffers, buffers);
  // No authority is trusted, so a server that shows a certificate instead of the key is refused.
  ::SSL_set_verify(ssl_, role == Role::client ? SSL_VERIFY_PEER : SSL_VERIFY_NONE, nullptr);
  role == Role::client ? ::SSL_set_connect_state(ssl_) : ::SSL_set_accept_state(ssl_);
}

TlsSession::~TlsSession() {
  if (const ExitGate gate(ExitGate::openssl); gate.is_open()) ::SSL_free(ssl_);
}

void TlsSession::drop_output(std::size_t count) {
  output_sent_ += count;
  if (output_sent_ < output_.size()) return;
  output_.clear();
  output_sent_ = 0;
}

bool TlsSession::negotiate() {
  const UsingOpenSsl in_use;
  const MutexLock lock(mutex_);
  has_run_dry_ = false;
  ::ERR_clear_error();
  const bool is_complete = ::SSL_do_handshake(ssl_) == 1;
  if (!is_complete && has_run_dry_) return false;
  // OpenSSL calls a session that a pre-shared key has opened "reused".
  if (!is_complete || ::SSL_session_reused(ssl_) != 1) throw_handshake_failure();
  return true;
}

void TlsSession::throw_handshake_failure() const {
  constexpr char kAlert = 0x15;
  const std::string reason = take_openssl_error();
  if (first_byte_ == kHandshakeMagic[0]) throw tls_mismatch(role_ == Role::client);
  if (first_byte_ != kTlsOpening && first_byte_ != kAlert) {
    throw Error(ErrorCode::unavailable, concat("the other side does not speak TLS: ", reason));
  }
  throw Error(ErrorCode::unauthenticated,
              concat("TLS failed (", reason,
                     "), so the other side has another token; give both sides the "
                     "same ROLLCALL_TOKEN"));
}

std::size_t TlsSession::decrypt(void* data, std::size_t size, bool peeks) {
  if (!holds_input()) return 0;
  if (failure_) throw SystemError(*failure_);
  const UsingOpenSsl in_use;
  const MutexLock lock(mutex_);
  is_decrypting_ = true;
  has_run_dry_ = false;
  std::size_t total = 0;
  bool is_good = true;
  do {
    std::size_t got = 0;
    char* const space = static_cast<char*>(data) + total;
    is_good = (peeks ? ::SSL_peek_ex : ::SSL_read_ex)(ssl_, space, size - total, &got) == 1;
    total += is_good ? got : 0;
    holds_input_ = ::SSL_pending(ssl_) > 0;
  } while (is_good && !peeks && total < size && holds_input());
  is_decrypting_ = false;
  if (is_good || has_run_dry_) return total;

  holds_input_ = true;
  const bool has_closed = ::ERR_peek_error() == 0;
  failure_ = has_closed ? SystemError("the connection closed", ECONNRESET)
                        : SystemError(
                              concat("the encrypted data was damaged or forged (", take_openssl_error(), ')'),
                              EBADMSG);
  if (total == 0) throw SystemError(*failure_);
  return total;
}

std::size_t TlsSession::encrypt(std::span<const iovec> parts, std::size_t skipped) {
  const UsingOpenSsl in_use;
  const MutexLock lock(mutex_);
  std::size_t total = 0;
  gathered_.clear();
  for (const iovec& part : parts) {
    std::string_view bytes(static_cast<const char*>(part.iov_base), part.iov_len);
    const std::size_t passed = std::min(skipped, bytes.size());
    skipped -= passed;
    bytes = bytes.substr(passed, kMostEncryptedAtOnce - total);
    total += bytes.size();
    if (bytes.size() < kWorthOwnRecord && parts.size() > 1) {
      gathered_ += bytes;
      continue;
    }
    write(gathered_);
    gathered_.clear();
    write(bytes);
  }
  write(gathered_);
  return total;
}

void TlsSession::write(std::string_view bytes) {
  if (bytes.empty()) return;
  if (records_under_key_ >= kRecordsPerKey && ::SSL_key_update(ssl_, SSL_KEY_UPDATE_NOT_REQUESTED) == 1) {
    records_under_key_ = 0;
  }
  records_under_key_ += (bytes.size() + kRecordBytes - 1) / kRecordBytes;
  if (std::size_t written = 0; ::SSL_write_ex(ssl_, bytes.data(), bytes.size(), &written) != 1) {
    throw SystemError(concat("cannot encrypt (", take_openssl_error(), ')'), EPIPE);
  }
}

}  // namespace rollcall::detail
