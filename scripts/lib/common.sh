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

# Builds the wheel, and installs it in two environments in build-python: `clean`, which has nothing else, and
# `with-torch`, which sees the packages of $ROLLCALL_TORCH_PREFIX.
build_wheel() {
  say "Building the wheel"
  rm -rf build-python/{dist,clean,with-torch}
  # Left to itself, pip names the compiler otherwise than CMake does, and ccache takes it for another.
  CXX=${CXX:-c++} "$wheel_python" -m pip wheel --quiet --no-build-isolation --no-index --wheel-dir build-python/dist \
    -Cbuild-dir=build-python -Ccmake.define.ROLLCALL_WERROR="${ROLLCALL_WERROR:-OFF}" .
  "$wheel_python" -m venv --without-pip build-python/clean
  "$ROLLCALL_TORCH_PREFIX/bin/python" -m venv --without-pip --system-site-packages build-python/with-torch
  local environment
  for environment in clean with-torch; do
    "$wheel_python" -m pip --python "build-python/$environment" install --quiet --no-index build-python/dist/*.whl
  done
}

# timed NAME COMMAND...: runs the command, then says how long it took, also in the file $ROLLCALL_TIMES if set.
timed() {
  local TIMEFORMAT
  printf -v TIMEFORMAT '%-18s %%0R s (CPU: %%0U s user, %%0S s system)' "$1"
  shift
  { time "$@" 2>&3 3>&-; } 3>&2 2> >(tee -a "${ROLLCALL_TIMES:-/dev/null}" >&2)
  wait $!
}
