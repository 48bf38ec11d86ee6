#include "net/handshake.h"

#include <array>
#include <utility>

#include "base/settings.h"
#include "base/system.h"
#include "net/message.h"
#include "net/tls.h"

namespace rollcall::detail {
HandshakeLimits HandshakeLimits::from_environment() {
  HandshakeLimits limits;
  if (const auto setting = read_variable("ROLLCALL_HANDSHAKE_BYTES")) {
    limits.bytes = setting->as_size();
    if (limits.bytes < 1024) setting->reject("must be at least 1KiB");
  }
  if (const auto setting = read_variable("ROLLCALL_HANDSHAKE_TIMEOUT")) limits.time = setting->as_duration();
  return limits;
}

struct Handshake::Step {
  std::uint32_t version = wire::HANDSHAKE_VERSION;
  std::string nonce{};
  bool has_token = false;
  bool has_tls = false;
  Greeting greeting{};
  std::string proof{};
  std::optional<Error> refusal{};

  static Step read(wire::HandshakeStep::Reader in) {
    Step step{in.getVersion(), std::string(as_view(in.getNonce())), in.getHasToken(), in.getHasTls()};
    step.greeting = {.purpose = static_cast<Purpose>(in.getPurpose()),
                     .rank = in.getRank(),
                     .incarnation = in.getIncarnation()};
    if (in.hasJob()) step.greeting.job = as_view(in.getJob());
    step.proof = as_view(in.getProof());
    if (in.hasRefusal()) step.refusal = to_error(in.getRefusal());
    return step;
  }

  void write(wire::HandshakeStep::Builder out) const {
    out.setVersion(version);
    out.setNonce(as_data(nonce));
    out.setHasToken(has_token);
    out.setHasTls(has_tls);
    out.setPurpose(static_cast<wire::Purpose>(greeting.purpose));
    out.setRank(greeting.rank);
    out.setIncarnation(greeting.incarnation);
    if (greeting.job) out.setJob(as_data(*greeting.job));
    out.setProof(as_data(proof));
    if (refusal) write_failure(out.initRefusal(), *refusal);
  }
};

Handshake::Handshake(Credentials credentials, Awaiting awaiting, std::size_t byte_limit)
    : credentials_(std::move(credentials)), awaiting_(awaiting), bytes_left_(byte_limit) {}

Handshake Handshake::client(Credentials credentials, const Greeting& greeting) {
  Handshake handshake(std::move(credentials), Awaiting::challenge, HandshakeLimits().bytes);
  handshake.greeting_ = greeting;
  handshake.send({.nonce = random_bytes(kNonceSize),
                  .has_token = !handshake.credentials_.token.empty(),
                  .has_tls = handshake.credentials_.tls,
                  .greeting = greeting});
  return handshake;
}

Handshake Handshake::server(Credentials credentials, Admit admit, std::size_t byte_limit) {
  Handshake handshake(std::move(credentials), Awaiting::greeting, byte_limit);
  handshake.admit_ = std::move(admit);
  return handshake;
}

std::string Handshake::refusal(const Error& error) {
  Handshake handshake({}, Awaiting::nothing, 0);
  handshake.send({.refusal = error});
  return handshake.take_output();
}

std::optional<std::size_t> Handshake::message_size() const {
  if (input_.size() < kHandshakeMagic.size()) return std::nullopt;
  const auto size = frame_size(std::as_bytes(std::span(input_)).subspan(kHandshakeMagic.size()), bytes_left_);
  if (!size) return std::nullopt;
  return kHandshakeMagic.size() + *size;
}

std::size_t Handshake::wanted() const {
  if (awaiting_ == Awaiting::nothing) return 0;
  const auto size = message_size();
  return size ? *size - input_.size() : 8 - input_.size() % 8;
}

std::string Handshake::take_output() { return std::exchange(output_, {}); }

void Handshake::feed(std::string_view bytes) {
  input_ += bytes;
  std::optional<Step> step;
  try {
    if (!kHandshakeMagic.starts_with(input_.substr(0, kHandshakeMagic.size())) ||
        input_.size() > bytes_left_) {
      throw Error(ErrorCode::unavailable, concat("it sent ", quote(input_)));
    }
    if (message_size() != input_.size()) return;
    step = read_message<wire::HandshakeStep>(std::string_view(input_).substr(kHandshakeMagic.size()),
                                             "its handshake", Step::read);
    bytes_left_ -= input_.size();
    if (awaiting_ == Awaiting::greeting || awaiting_ == Awaiting::challenge) transcript_ += input_;
    input_.clear();
    receive(*step);
  } catch (const Error& error) {
    met_stranger_ = !step;
    failure_ = step ? error
                    : Error(ErrorCode::unavailable,
                            concat("the other side does not speak rollcall's protocol: ", error.what()));
    if (step && admit_) send({.refusal = error});
    awaiting_ = Awaiting::nothing;
  }
}

void Handshake::receive(const Step& step) {
  if (step.refusal && !admit_) throw Error(*step.refusal);
  const bool has_token = !credentials_.token.empty();
  Awaiting next = Awaiting::nothing;
  switch (awaiting_) {
    case Awaiting::greeting:
      check_first_step(step);
      greeting_ = step.greeting;
      if (!has_token) admit_(greeting_);
      send({.nonce = random_bytes(kNonceSize), .has_token = has_token, .has_tls = credentials_.tls});
      if (has_token) next = Awaiting::client_proof;
      break;
    case Awaiting::challenge:
      check_first_step(step);
      if (!has_token) break;
      // The client proves first, so a stranger who connects gets nothing to guess the token against.
      send({.proof = token_proof(credentials_.token, "client", transcript_)});
      next = Awaiting::server_proof;
      break;
    case Awaiting::client_proof:
      check_proof(step, "client");
      admit_(greeting_);
      send({.proof = token_proof(credentials_.token, "server", transcript_)});
      break;
    case Awaiting::server_proof:
      check_proof(step, "server");
      break;
    case Awaiting::nothing:
      break;
  }
  awaiting_ = next;
}

void Handshake::check_first_step(const Step& step) const {
  if (step.version != wire::HANDSHAKE_VERSION) {
    throw Error(ErrorCode::join_conflict,
                concat("the two sides speak handshake versions ", step.version, " and ",
                       wire::HANDSHAKE_VERSION, "; use one release of rollcall"));
  }
  if (step.has_tls != credentials_.tls) throw tls_mismatch(step.has_tls == static_cast<bool>(admit_));
  if (step.has_token == credentials_.token.empty()) {
    const bool client_has_it = step.has_token == static_cast<bool>(admit_);
    throw Error(ErrorCode::unauthenticated, concat("only the ", client_has_it ? "client" : "server",
                                                   " has a token; give both the same ROLLCALL_TOKEN"));
  }
}

void Handshake::check_proof(const Step& step, std::string_view role) const {
  if (!proofs_match(token_proof(credentials_.token, role, transcript_), step.proof)) {
    throw Error(ErrorCode::unauthenticated,
                concat("the ", role, " has the wrong token; give both sides the same ROLLCALL_TOKEN"));
  }
}

void Handshake::send(const Step& step) {
  capnp::MallocMessageBuilder message(64);
  step.write(message.initRoot<wire::HandshakeStep>());
  const std::string bytes = concat(kHandshakeMagic, to_frame(message));
  if (!step.nonce.empty()) transcript_ += bytes;
  output_ += bytes;
}

}  // namespace rollcall::detail
