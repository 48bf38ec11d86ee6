#include <poll.h>
#include <rollcall/detail/sanitizers.h>
#include <sys/socket.h>
#include <sys/uio.h>

#include <algorithm>
#include <cstring>
#include <list>
#include <optional>

#include "rpc/transports/byte_stream.h"
#include "rpc/transports/copy_choice.h"
#include "rpc/transports/shm_region.h"

namespace rollcall::detail {
namespace {

constexpr std::size_t kRingSize = ShmChannel::kRingSize;
constexpr std::size_t kRingStep = kRingSize / 4;  // Published this often, so that both sides copy at once.
constexpr std::size_t kSmallestLoan = std::size_t{128} << 10;
constexpr std::uint64_t kLoanBytes = 0xffffffff;

[[noreturn]] void throw_corrupt() {
  throw Error(ErrorCode::unavailable, "the peer corrupted the shared memory");
}

// Two agents in one process map a region at different addresses, so ThreadSanitizer cannot see that a read
// follows the write. This tells it, as it assumes by itself for sockets.
void show_order_to_sanitizer([[maybe_unused]] const ShmRegion& region) {
#if ROLLCALL_DETAIL_TSAN
  static std::array<std::atomic<unsigned>, 256> stand_ins;
  ++stand_ins[region.cookie % stand_ins.size()];
#endif
}

class ShmStream final : public ByteStream {
 public:
  ShmStream(net::Connection connection, int peer, MappedRegion region, bool is_caller, SingleCopy single_copy)
      : connection_(std::move(connection)),
        peer_(peer),
        region_(std::move(region)),
        in_(is_caller ? region_->replies : region_->calls),
        out_(is_caller ? region_->calls : region_->replies),
        single_copy_(single_copy) {
    out_.cookie_address = reinterpret_cast<std::uintptr_t>(&region_->cookie);
    if (single_copy_ == SingleCopy::never) in_.loans_refused = 1;
  }

  std::size_t read(std::span<std::byte> space) override {
    const std::uint64_t loan = in_.loan;  // Read first, so that the ring shows all that came before the loan.
    const std::uint64_t waiting = in_.written - consumed_;
    if (waiting > kRingSize) throw_corrupt();
    if (waiting != 0) return read_ring(space.first(std::min({space.size(), waiting, kRingStep})));
    if (peer_closed_) throw SystemError("the connection closed", ECONNRESET);
    return is_usable(loan) ? read_loan(loan, space) : 0;
  }

  std::size_t write(std::span<const ByteSpan> parts) override {
    show_order_to_sanitizer(*region_);
    std::size_t total = 0;
    for (const ByteSpan part : parts) {
      const std::size_t taken = write_part(part);
      total += taken;
      if (taken < part.size()) break;
    }
    return total;
  }

  std::size_t recall() override {
    array_.reset();
    return end_loan();
  }

  short prepare_to_sleep(bool wants_room) override {
    read_socket();
    in_.reader_sleeps = 1;
    if (wants_room) out_.writer_sleeps = 1;
    const bool has_input = in_.written != consumed_ || is_usable(in_.loan) || peer_closed_;
    const bool has_room =
        wants_room && (lent_ != 0 ? loan_has_ended() : out_.written - out_.consumed < kRingSize);
    return has_input || has_room ? 0 : POLLIN;
  }

  bool send_descriptor(int descriptor) override {
    return detail::send_descriptor(connection_.fd(), descriptor);
  }

  Fd take_descriptor() override {
    while (descriptors_.empty()) {
      if (!read_socket()) throw_no_memory_arrived();
    }
    Fd first = std::move(descriptors_.front());
    descriptors_.pop_front();
    return first;
  }

  int descriptor() const override { return connection_.fd(); }
  void shut_down() override { connection_.shut_down(); }
  std::size_t piece_size() const override { return std::size_t{2} << 20; }
  std::size_t batch_size() const override { return 16; }
  std::string_view name() const override { return "shm"; }

 private:
  // The large part that is being written.
  struct Array {
    CopyChoice::Way way;
    std::size_t size;
    TimePoint start;
  };

  // The socket carries wake-ups and descriptors. Returns whether anything was there.
  bool read_socket() {
    Fd descriptor;
    const ssize_t got = receive_descriptor(connection_.fd(), descriptor);
    if (got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR)) peer_closed_ = true;
    if (descriptor) descriptors_.push_back(std::move(descriptor));
    return got > 0;
  }

  std::size_t write_part(ByteSpan part) {
    if (!array_ && part.size() >= kSmallestLoan && single_copy_ != SingleCopy::never &&
        out_.loans_refused == 0) {
      array_ = {single_copy_ == SingleCopy::always ? CopyChoice::single_copy : choice_.choose(), part.size(),
                Clock::now()};
      if (array_->way == CopyChoice::single_copy) lend(part);
    }
    if (lent_ != 0 && !loan_has_ended()) return 0;
    std::size_t taken = end_loan();
    taken += write_ring(part.subspan(taken));
    if (array_ && taken == part.size()) {
      choice_.record(array_->size, Clock::now() - array_->start);
      array_.reset();
    }
    return taken;
  }

  std::size_t end_loan() {
    if (lent_ == 0) return 0;
    const std::uint64_t lent = lent_.exchange(0);
    return lent - std::min(lent, out_.loan.exchange(loans_ << 32) & kLoanBytes);
  }

  bool is_usable(std::uint64_t loan) const { return (loan & kLoanBytes) != 0 && in_.loans_refused == 0; }
  bool loan_has_ended() const { return (out_.loan & kLoanBytes) == 0 || out_.loans_refused != 0; }

  void wake(std::atomic<std::uint32_t>& sleeps) const {
    const char ring = 0;
    if (sleeps != 0 && sleeps.exchange(0) != 0)
      ::send(connection_.fd(), &ring, 1, MSG_NOSIGNAL | MSG_DONTWAIT);
  }

  std::size_t read_ring(std::span<std::byte> space) {
    show_order_to_sanitizer(*region_);
    const std::size_t start = consumed_ % kRingSize;
    const std::size_t first = std::min(space.size(), kRingSize - start);
    std::memcpy(space.data(), in_.ring.data() + start, first);
    if (first < space.size()) std::memcpy(space.data() + first, in_.ring.data(), space.size() - first);
    in_.consumed = consumed_ += space.size();
    wake(in_.writer_sleeps);
    return space.size();
  }

  std::size_t write_ring(ByteSpan bytes) {
    std::size_t copied = 0;
    while (copied < bytes.size()) {
      const std::size_t wanted = std::min(bytes.size() - copied, kRingStep);
      if (written_ - consumed_by_peer_ + wanted > kRingSize) consumed_by_peer_ = out_.consumed;
      if (written_ - consumed_by_peer_ > kRingSize) throw_corrupt();
      const std::size_t count = std::min(wanted, kRingSize - (written_ - consumed_by_peer_));
      if (count == 0) break;
      const std::size_t start = written_ % kRingSize;
      const std::size_t first = std::min(count, kRingSize - start);
      std::memcpy(out_.ring.data() + start, bytes.data() + copied, first);
      if (first < count) std::memcpy(out_.ring.data(), bytes.data() + copied + first, count - first);
      out_.written = written_ += count;
      wake(out_.reader_sleeps);
      copied += count;
    }
    return copied;
  }

  void lend(ByteSpan bytes) {
    const std::uint64_t size = std::min(bytes.size(), kLoanBytes);
    lent_ = size;
    out_.loan_end = reinterpret_cast<std::uintptr_t>(bytes.data() + size);
    out_.loan = ++loans_ << 32 | size;
    wake(out_.reader_sleeps);
  }

  std::size_t read_loan(std::uint64_t loan, std::span<std::byte> space) {
    const std::uint64_t left = loan & kLoanBytes;
    const std::size_t count = std::min(left, space.size());
    const auto in_peer = [](std::uint64_t address) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr): only the kernel follows it.
      return reinterpret_cast<void*>(address);
    };
    std::uint64_t cookie = 0;
    const std::array<iovec, 2> here{{{space.data(), count}, {&cookie, sizeof cookie}}};
    const std::array<iovec, 2> there{
        {{in_peer(in_.loan_end - left), count}, {in_peer(in_.cookie_address), sizeof cookie}}};
    const ssize_t got = ::process_vm_readv(peer_, here.data(), here.size(), there.data(), there.size(), 0);
    if (got == static_cast<ssize_t>(count + sizeof cookie) && cookie == region_->cookie) {
      if (!in_.loan.compare_exchange_strong(loan, loan - count)) return 0;
      if (count == left) wake(in_.writer_sleeps);
      return count;
    }
    // If the writer has not recalled the loan, the kernel forbids the copy. The writer then uses the ring.
    if (in_.loan == loan) {
      in_.loans_refused = 1;
      wake(in_.writer_sleeps);
    }
    return 0;
  }

  net::Connection connection_;
  const int peer_;
  const MappedRegion region_;
  ShmChannel& in_;
  ShmChannel& out_;
  const SingleCopy single_copy_;

  // The reading thread's.
  std::uint64_t consumed_ = 0;
  bool peer_closed_ = false;
  std::list<Fd> descriptors_;

  // The writing thread's.
  std::uint64_t written_ = 0;
  std::uint64_t consumed_by_peer_ = 0;
  std::uint64_t loans_ = 0;
  CopyChoice choice_;
  std::optional<Array> array_;
  std::atomic<std::uint64_t> lent_{0};  // The size of the loan that is out. Also read before sleeping.
};

}  // namespace

std::unique_ptr<ByteStream> offer_shm_stream(net::Connection connection, SingleCopy single_copy) {
  const int peer = peer_process(connection.fd());
  MappedRegion region = send_new_region(connection.fd());
  return std::make_unique<ShmStream>(std::move(connection), peer, std::move(region), false, single_copy);
}

std::unique_ptr<ByteStream> accept_shm_stream(net::Connection connection, SingleCopy single_copy) {
  const int peer = peer_process(connection.fd());
  MappedRegion region = receive_region(connection.fd());
  return std::make_unique<ShmStream>(std::move(connection), peer, std::move(region), true, single_copy);
}

}  // namespace rollcall::detail
