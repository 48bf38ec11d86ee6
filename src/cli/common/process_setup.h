#pragma once

#include <sys/resource.h>

#include <csignal>
#include <initializer_list>
#include <string>

#include "base/settings.h"

// What a subcommand prepares as it starts.
namespace rollcall::detail {

/// Gives these signals their default action and blocks them in the calling thread, for sigwait or signalfd.
sigset_t block_signals(std::initializer_list<int> numbers);

/// Raises this process's limit on open descriptors to the hard limit.
void raise_descriptor_limit();

/// The limit as it was before raise_descriptor_limit(). Child processes get this one.
const rlimit& original_descriptor_limit();

/// Makes the folder that a setting names, and returns its path. Throws invalid_argument if it cannot be
/// written to.
std::string make_folder(const Setting& setting);

}  // namespace rollcall::detail
