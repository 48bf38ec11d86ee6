#pragma once

#include <string>

#include "membership/records.h"
#include "net/credentials.h"

namespace rollcall::detail {

/// This process's claim to a rank, with its host, its process id and a fresh nonce.
Member describe_this_process(WorkerInfo info, int world_size, const Credentials& credentials);

}  // namespace rollcall::detail
