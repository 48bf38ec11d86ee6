# shellcheck shell=bash
# What every script shares. Sourcing it moves to the top of the repository.

set -euo pipefail
# shellcheck disable=SC2034
started_in=$PWD
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
# shellcheck source=scripts/lib/install.sh
source scripts/lib/install.sh

jobs=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}

say() { printf '==> %s\n' "$*" >&2; }

die() {
  printf '%s: %s\n' "$0" "$*" >&2
  exit 1
}

# Prints the comment that opens the running script.
usage() { sed -n '2,/^[^#]/s/^# \{0,1\}//p' "scripts/${0##*/}"; }

# build PRESET [OPTION...]: the options go to `cmake --build`.
build() {
  local preset=$1
  shift
  say "Building ($preset)"
  # A folder that is configured already keeps its generator.
  if command -v ninja >/dev/null; then export CMAKE_GENERATOR=${CMAKE_GENERATOR:-Ninja}; fi
  cmake --preset "$preset" --log-level=WARNING >/dev/null
  cmake --build --preset "$preset" --parallel "$jobs" "$@" >&2
}

# timed NAME COMMAND...: runs the command, then says how long it took, also in the file $ROLLCALL_TIMES if set.
timed() {
  local TIMEFORMAT
  printf -v TIMEFORMAT '%-18s %%0R s (CPU: %%0U s user, %%0S s system)' "$1"
  shift
  { time "$@" 2>&3 3>&-; } 3>&2 2> >(tee -a "${ROLLCALL_TIMES:-/dev/null}" >&2)
  wait $!
}
