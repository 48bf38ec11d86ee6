#pragma once

#include <sys/resource.h>

#include <csignal>
#include <initializer_list>

// Changes that a subcommand makes to its own process as it starts.
namespace rollcall::detail {

/// Gives these signals their default action and blocks them in the calling thread, for sigwait or signalfd.
sigset_t block_signals(std::initializer_list<int> numbers);

/// Raises this process's limit on open descriptors to the hard limit.
void raise_descriptor_limit();

/// The limit as it was before raise_descriptor_limit(). Child processes get this one.
const rlimit& original_descriptor_limit();

}  // namespace rollcall::detail
