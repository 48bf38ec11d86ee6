#include "cli/run/output_sink.h"

#include <poll.h>
#include <unistd.h>

#include <cstdio>
#include <string>
#include <utility>

#include "base/system.h"
#include "net/socket.h"

namespace rollcall::detail {

OutputSink::OutputSink(int fd, OutputCursor& cursor)
    : fd_(fd), is_terminal_(::isatty(fd) != 0), cursor_(cursor) {}

void OutputSink::write(std::string_view text) {
  while (!text.empty()) {
    const ssize_t written = ::write(fd_, text.data(), text.size());
    if (written >= 0) {
      text.remove_prefix(static_cast<std::size_t>(written));
    } else if (errno == EAGAIN) {
      wait_until_ready(fd_, POLLOUT, kNever);
    } else if (errno != EINTR) {
      has_no_reader_ = errno == EPIPE;
      // An error such as a full disk does not end the job. It is reported once.
      if (!has_no_reader_ && !std::exchange(has_warned_, true)) {
        const SystemError problem("rollcall: the workers' output is being lost");
        std::fprintf(stderr, "%s\n", problem.what());
      }
      return;
    }
  }
}

// A carriage return starts the line again, so the prefix is repeated after it.
void OutputSink::print(const void* source, std::string_view prefix, std::string_view text) {
  if (text.empty()) return;
  std::string out;
  if (cursor_.owner != nullptr && cursor_.owner != source) {
    out += '\n';
    cursor_ = {};
  }
  while (!text.empty()) {
    const std::size_t end = text.find_first_of("\r\n");
    const std::string_view piece = text.substr(0, end == std::string_view::npos ? end : end + 1);
    const bool only_moves = piece == "\r" || (piece == "\n" && cursor_.owner != nullptr);
    if (cursor_.at_left_edge && !only_moves) out += prefix;
    out += piece;
    cursor_ = {piece.back() == '\n' ? nullptr : source, end != std::string_view::npos};
    text.remove_prefix(piece.size());
  }
  write(out);
}

void OutputSink::end_line_of(const void* source) {
  if (cursor_.owner == source) print(source, "", "\n");
}

}  // namespace rollcall::detail
