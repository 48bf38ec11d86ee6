#pragma once

#include <string_view>

namespace rollcall::detail {

/// Where the cursor stands in a terminal or file. Two sinks that lead to the same one share this.
struct OutputCursor {
  /// The source whose line has not ended yet, or null.
  const void* owner = nullptr;
  bool at_left_edge = true;
};

/// This process's standard output or error. Text from many sources is written to it, each line after the
/// prefix of its source. For one thread.
class OutputSink {
 public:
  OutputSink(int fd, OutputCursor& cursor);

  /// Writes the text, blocking if it must. If another source has left a line unfinished, that line is ended
  /// first.
  void print(const void* source, std::string_view prefix, std::string_view text);

  /// Ends the source's line, if it has left one unfinished.
  void end_line_of(const void* source);

  bool is_terminal() const { return is_terminal_; }

  /// Whether a write has failed with a broken pipe.
  bool has_no_reader() const { return has_no_reader_; }

 private:
  void write(std::string_view text);

  const int fd_;
  const bool is_terminal_;
  OutputCursor& cursor_;
  bool has_no_reader_ = false;
  bool has_warned_ = false;
};

}  // namespace rollcall::detail
