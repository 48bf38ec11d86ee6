#include "net/credentials.h"

#define OPENSSL_SUPPRESS_DEPRECATED
#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>

#include <memory>

#include "base/settings.h"
#include "base/text.h"
#include "net/openssl.h"

#if OPENSSL_VERSION_MAJOR == 3 && !defined(OPENSSL_NO_ENGINE) && !defined(OPENSSL_NO_DEPRECATED_3_0) && \
    __has_include(<openssl/engine.h>)
#include <openssl/engine.h>
#define ROLLCALL_HAS_OPENSSL_ENGINES
#endif

namespace rollcall::detail {
namespace {

const unsigned char* as_unsigned(std::string_view bytes) {
  return reinterpret_cast<const unsigned char*>(bytes.empty() ? "" : bytes.data());
}

#ifdef ROLLCALL_HAS_OPENSSL_ENGINES

// OpenSSL 3's HMAC() first loads its configuration and providers, which takes half as many instructions as
// the whole of a short-lived worker. Naming an engine skips that, so this one offers OpenSSL's built-in
// SHA-256.
struct BuiltInSha256 {
  static const BuiltInSha256& get() {
    static const BuiltInSha256 instance;  // Its members are never freed, as threads may outlive main().
    return instance;
  }

  BuiltInSha256() {
    if (digest == nullptr || engine == nullptr) throw std::bad_alloc();
    ::EVP_MD_meth_set_app_datasize(digest, sizeof(SHA256_CTX));
    ::ENGINE_set_digests(engine, [](ENGINE*, const EVP_MD** chosen, const int**, int) {
      *chosen = get().digest;
      return 1;
    });
  }

  EVP_MD* const digest = ::EVP_MD_meth_dup(::EVP_sha256());
  ENGINE* const engine = ::ENGINE_new();
};

bool hmac_sha256(std::string_view key, std::string_view message, unsigned char* result) {
  const BuiltInSha256& sha256 = BuiltInSha256::get();
  const std::unique_ptr<HMAC_CTX, void (*)(HMAC_CTX*)> state(::HMAC_CTX_new(), ::HMAC_CTX_free);
  return state &&
         ::HMAC_Init_ex(state.get(), as_unsigned(key), static_cast<int>(key.size()), sha256.digest,
                        sha256.engine) == 1 &&
         ::HMAC_Update(state.get(), as_unsigned(message), message.size()) == 1 &&
         ::HMAC_Final(state.get(), result, nullptr) == 1;
}

#else

bool hmac_sha256(std::string_view key, std::string_view message, unsigned char* result) {
  return ::HMAC(::EVP_sha256(), as_unsigned(key), static_cast<int>(key.size()), as_unsigned(message),
                message.size(), result, nullptr) != nullptr;
}

#endif

}  // namespace

Credentials Credentials::or_variables(std::string token, std::optional<bool> tls) {
  if (token.empty()) token = read_variable("ROLLCALL_TOKEN").value_or(Setting{}).value;
  if (const auto variable = read_variable("ROLLCALL_TLS"); variable && !tls) tls = variable->as_bool();
  return {std::move(token), tls.value_or(false)};
}

const Credentials& Credentials::checked() const {
  if (!tls || !token.empty()) return *this;
  throw Error(ErrorCode::invalid_argument,
              "tls (ROLLCALL_TLS) needs a token, from which its key is derived; give every process the same "
              "ROLLCALL_TOKEN");
}

std::string token_proof(std::string_view token, std::string_view role, std::string_view transcript) {
  const UsingOpenSsl in_use;
  std::string proof(SHA256_DIGEST_LENGTH, '\0');
  if (!hmac_sha256(token, concat(role, transcript), reinterpret_cast<unsigned char*>(proof.data()))) {
    throw Error(ErrorCode::unavailable, concat("OpenSSL cannot compute an HMAC: ", take_openssl_error()));
  }
  return proof;
}

bool proofs_match(std::string_view expected, std::string_view given) {
  return expected.size() == given.size() && ::CRYPTO_memcmp(expected.data(), given.data(), given.size()) == 0;
}

}  // namespace rollcall::detail
