#pragma once

#include <rollcall/detail/process_tag.h>
#include <rollcall/error.h>

#include <cerrno>
#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <thread>
#include <utility>

namespace rollcall::detail {

/// Owns a file descriptor. In a child of fork() the descriptor has been closed, and must not be used.
class Fd {
 public:
  Fd() = default;
  explicit Fd(int fd);
  Fd(Fd&& other) noexcept : fd_(std::exchange(other.fd_, -1)), process_(other.process_) {}
  Fd& operator=(Fd other) noexcept {
    std::swap(fd_, other.fd_);
    std::swap(process_, other.process_);
    return *this;
  }
  ~Fd();

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_ = -1;
  ProcessTag process_;
};

/// A failed system call, as `unavailable`: "<action>: <the system's words>", with advice where there is some.
class SystemError : public Error {
 public:
  explicit SystemError(std::string_view action, int number = errno);
  int number() const { return number_; }

 private:
  int number_;
};

/// Takes the result of a call that returns a descriptor. Throws SystemError if it failed.
Fd checked_fd(int result, std::string_view action);

/// A descriptor that one thread makes readable to wake another.
class Doorbell {
 public:
  Doorbell();
  void ring() const;
  void clear() const;
  int fd() const { return fd_.get(); }

 private:
  Fd fd_;
};

/// Starts a thread with a name of at most 15 characters. It blocks every signal, so those sent to the process
/// reach the application's own threads. Throws SystemError if the system has no thread to give.
std::thread start_thread(const char* name, std::function<void()> body);

/// From the kernel's generator, fit for nonces and tokens.
std::string random_bytes(std::size_t count);

/// The name that the kernel has for this host. It is for messages and is never resolved.
std::string host_name();

}  // namespace rollcall::detail
