#pragma once

#include <csignal>

#include "launchers/launching.h"

// For jobs of `launched_worker elastic`.
namespace rollcall::test {

inline Words elastic_worker(const Words& options = {}) {
  return Words{"--"} + worker(Words{"elastic"} + options);
}

/// Waits until this process of a rank has joined and called all the others, and returns its pid.
inline pid_t await_worker(Process& launcher, int rank, int incarnation = 0, int attempt = 0) {
  return std::stoi(
      launcher.await(concat("rank ", rank, " incarnation ", incarnation, " attempt ", attempt, " pid ")));
}

/// Makes the workers of a `rollcall run`, or a single worker, call shutdown().
inline void finish(const Process& process) { process.signal(SIGUSR1); }

inline bool has_said(const Process& process, const std::string& text) {
  return process.output().find(text) != std::string::npos;
}

}  // namespace rollcall::test
