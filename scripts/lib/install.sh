# shellcheck shell=bash disable=SC2034
# What the scripts need, and how they get it. The names are Debian 12's.

build_packages=(g++ cmake ninja-build mold pkgconf capnproto libcapnp-dev libspdlog-dev libssl-dev libcli11-dev
  libcurl4-openssl-dev nlohmann-json3-dev zlib1g-dev libgtest-dev libgmock-dev)
demo_packages=(dataset-fashion-mnist)
test_packages=("${demo_packages[@]}" git dpkg-dev file iproute2 nftables libdlpack-dev openssl)
python_packages=(ccache)
integration_packages=(etcd-server etcd-client openmpi-bin libopenmpi-dev mpich slurmctld slurmd slurm-client munge
  prometheus)
clang_packages=(clang libclang-rt-dev)
bench_packages=(python3 iproute2 libgrpc++-dev libprotobuf-dev protobuf-compiler protobuf-compiler-grpc openmpi-bin
  libopenmpi-dev openssl)
lint_packages=("${clang_packages[@]}" "${bench_packages[@]}" libdlpack-dev git clang-format shellcheck mypy)

# Programs from conda-forge go here, each in an environment of its own.
cache=${XDG_CACHE_HOME:-$HOME/.cache}/rollcall

# Runs as root. Debian starts a server as it installs it, unless policy-rc.d forbids that, and enables it for
# the next boot. The tests start their own servers, so both are prevented.
apt_install() (
  set -e
  policy=/usr/sbin/policy-rc.d
  if [[ ! -e $policy ]]; then
    trap 'rm -f "$policy"' EXIT
    printf '#!/bin/sh\nexit 101\n' >"$policy"
    chmod +x "$policy"
  fi
  export DEBIAN_FRONTEND=noninteractive
  apt-get -qq update || echo "apt-get update failed; trying the package lists as they are" >&2
  apt-get -qq -o DPkg::Lock::Timeout=300 install --no-install-recommends "$@" >/dev/null
  for package; do
    case $package in etcd-server | munge | prometheus | slurmctld | slurmd)
      if command -v systemctl >/dev/null; then systemctl --quiet disable "${package%-server}"; fi
      ;;
    esac
  done
)

# install_packages PACKAGE...: installs those that are missing. ROLLCALL_NO_INSTALL=1 only names them.
install_packages() {
  if ! command -v apt-get >/dev/null; then
    say "This system has no apt. If the build fails, install its equivalents of: $*"
    return
  fi
  local package missing=()
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null) =~ (^|$'\n')installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if [[ ${ROLLCALL_NO_INSTALL:-0} != 0 ]]; then
    say "Not installing: ${missing[*]}"
    return
  fi
  say "Installing: ${missing[*]}"
  if ((EUID == 0)); then
    apt_install "${missing[@]}"
  else
    command -v sudo >/dev/null || die "there is no sudo; as root, run: apt-get install ${missing[*]}"
    sudo bash -c "$(declare -f apt_install); apt_install \"\$@\"" bash "${missing[@]}"
  fi
}

# install_conda NAME PROGRAM ARGUMENT...: unless $cache/NAME/bin/PROGRAM exists, creates that environment from
# conda-forge. The arguments, packages or --file, go to `micromamba create`.
install_conda() {
  local prefix=$cache/$1 program=$2
  shift 2
  [[ ! -x $prefix/bin/$program ]] || return 0
  [[ ${ROLLCALL_NO_INSTALL:-0} == 0 ]] || die "$prefix/bin/$program is missing, and ROLLCALL_NO_INSTALL is set"
  command -v micromamba >/dev/null ||
    die "$program comes from conda-forge, through micromamba, which is not on the PATH. It is a single program:" \
      "follow 'Micromamba Installation' in the Mamba documentation, or run 'conda install -c conda-forge micromamba'."
  say "Installing from conda-forge into $prefix: $*"
  rm -rf "$prefix"
  micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@" >&2
}

# Sets ROLLCALL_TORCH_PREFIX to an environment with PyTorch and libtorch, unless it names one already.
install_torch() {
  [[ -z ${ROLLCALL_TORCH_PREFIX:-} ]] || return 0
  install_conda torch pytest pytorch-cpu numpy pytest
  export ROLLCALL_TORCH_PREFIX=$cache/torch
}

# The current MPI launchers, beside Debian's older ones. Sets ROLLCALL_MPI_PREFIXES to the folder that holds both.
install_mpi() {
  install_conda openmpi-5 mpirun openmpi=5
  install_conda mpich-5 mpiexec mpich=5
  export ROLLCALL_MPI_PREFIXES=$cache
}

# The oldest Python whose wheel serves all later ones. It has neither NumPy nor PyTorch.
wheel_python=$cache/python-build/bin/python
install_wheel_python() { install_conda python-build pip python=3.12 pip nanobind scikit-build-core; }

# Debian's clang-tidy also matches every check against the system's headers, which takes several times as long.
# Debian's Cap'n Proto does not compile with so new a Clang, so the environment has its own.
tidy_prefix=$cache/clang-tidy-22
install_clang_tidy() { install_conda clang-tidy-22 clang-tidy clang-tools=22 clang-22 capnproto; }
