#pragma once

#include <cstdint>

// What a worker tells `rollcall run`, if that started it. Each report is one datagram to the socket that
// ROLLCALL_REPORT_SOCKET names. Nothing here blocks.
namespace rollcall::detail {

/// `rollcall run` finds a worker among the processes of a wrapper script by a thread of this name.
inline constexpr const char* kControlThreadName = "rollcall-ctrl";

/// In a fixed job: a rank is lost. The launcher then blames that rank, not the workers that fail because of
/// it. Call it before the application can see the loss. The report is "lost RANK".
void report_lost_rank(int rank) noexcept;

/// How far a worker has come in an elastic job.
enum class WorkerStage { joining, joined, draining, left };

/// In an elastic job: this worker has reached a stage. The launcher finds it in the job's log by its nonce,
/// so it never takes the loss of one process for that of its successor. The report is "stage STAGE NONCE",
/// both as decimal numbers.
void report_stage(WorkerStage stage, std::uint64_t nonce) noexcept;

}  // namespace rollcall::detail
