# shellcheck shell=bash
# What the scripts share: checking the system, installing what is missing, and building.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd -P)
build=${TAKT_BUILD_DIR:-$root/build}
[[ $build == /* ]] || build=$root/$build
tools=${XDG_CACHE_HOME:-$HOME/.cache}/takt

server_packages=(
  ca-certificates g++ cmake ninja-build ccache pkg-config
  libgrpc++-dev protobuf-compiler-grpc libprotobuf-dev protobuf-compiler grpc-proto
  prometheus-cpp-dev libspdlog-dev libyaml-cpp-dev libcli11-dev nlohmann-json3-dev
  libcurl4-openssl-dev libssl-dev libpcre2-dev libutf8proc-dev libhwy-dev zlib1g-dev
)
test_packages=(libgtest-dev libgmock-dev libbenchmark-dev python3-venv)
cmake_options=()

say() { printf 'takt: %s\n' "$*" >&2; }

die() {
  say "$@"
  exit 1
}

have() { command -v "$1" >/dev/null; }

# Prints the comment at the top of the running script.
usage() { sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"; }

take_no_arguments() {
  case ${1-} in
    '') ;;
    -h | --help) usage && exit 0 ;;
    *) usage >&2 && exit 2 ;;
  esac
}

# Prints "debian 12 x86_64", or as much of that as this system has.
describe_system() {
  local ID VERSION_ID=
  ID=$(uname -s)
  # shellcheck source=/dev/null
  [[ ! -r /etc/os-release ]] || source /etc/os-release
  echo "$ID $VERSION_ID $(uname -m)"
}

check_system() {
  local system
  system=$(describe_system)
  case $system in
    'debian 12 x86_64') server_packages+=(libboost1.81-dev) ;;
    'ubuntu 24.04 x86_64')
      say "Ubuntu 24.04 has the libraries that takt needs, but this build has not been tried there"
      server_packages+=(libboost-dev)
      # Another compiler has other warnings, which should not keep anyone from running.
      cmake_options+=(-DTAKT_WERROR=OFF)
      ;;
    *)
      say "this system ($system) is not supported, and nothing was installed."
      die "The scripts need Debian 12 or Ubuntu 24.04 on x86-64; docs/install.md has other ways."
      ;;
  esac
}

apt_get() {
  local command=(env DEBIAN_FRONTEND=noninteractive apt-get -q -o DPkg::Lock::Timeout=300 "$@")
  if [[ $(id -u) != 0 ]]; then
    have sudo || die "this needs root, and there is no sudo. As root, run: apt-get $*"
    command=(sudo "${command[@]}")
  fi
  "${command[@]}" >&2
}

# One broken third-party source fails the update, but does not matter to the install.
update_package_lists() { apt_get update || say "going on with the package lists at hand"; }

need_packages() {
  local installed package missing=()
  # Provides counts: pkgconf, for one, stands in for pkg-config.
  installed=$(dpkg-query -W -f '${db:Status-Status} ${Package} ${Provides} \n' |
    sed -n '/^installed /{s/,/ /g;p}')
  for package; do
    [[ $installed == *" $package "* ]] || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  say "installing with apt: ${missing[*]}"
  if [[ $(id -u) != 0 ]] && ! have sudo; then
    die "that needs root, and there is no sudo. As root, run: apt-get install ${missing[*]}"
  fi
  update_package_lists
  apt_get install -y --no-install-recommends "${missing[@]}" || die "apt could not install them"
}

need_server_packages() {
  check_system
  need_packages "${server_packages[@]}"
}

need_development_packages() {
  check_system
  need_packages "${server_packages[@]}" "${test_packages[@]}" "$@"
  need_python_tools
}

# A tool's folder records what was last installed there in full, so that an interrupted install or a
# new version is noticed without asking any package manager.
is_installed() { [[ -f $tools/$1/.installed && $(<"$tools/$1/.installed") == "$2" ]]; }
mark_installed() { echo "$2" >"$tools/$1/.installed"; }

need_python_tools() {
  local requirements=$root/scripts/lib/requirements.txt wanted
  wanted=$(/usr/bin/python3 --version && cat "$requirements")
  if is_installed venv "$wanted"; then return; fi
  say "installing with pip, into $tools/venv: the packages in scripts/lib/requirements.txt"
  /usr/bin/python3 -m venv "$tools/venv"
  "$tools/venv/bin/pip" install --quiet --disable-pip-version-check --no-deps -r "$requirements" >&2
  mark_installed venv "$wanted"
}

# need_conda_tool FOLDER PACKAGE... fails when there is nothing to install them with.
need_conda_tool() {
  local name=$1 installer verb=create
  shift
  if is_installed "$name" "$*"; then return; fi
  installer=$(command -v micromamba || command -v mamba || command -v conda) || return 1
  say "installing from conda-forge, into $tools/$name: $*"
  [[ ! -d $tools/$name/conda-meta ]] || verb=install
  "$installer" "$verb" --yes --quiet --prefix "$tools/$name" --channel conda-forge "$@" >&2 ||
    die "$installer could not install them"
  mark_installed "$name" "$*"
}

# Debian's clang cannot parse CUDA 13. The package clang-22 brings the compiler's own headers, and
# the run-time libraries of libFuzzer and the sanitizers.
need_clang() { need_conda_tool lint clang-tools=22.1.0 clang-22=22.1.0; }

# unpack FOLDER PACKAGE... takes the distribution's packages without installing them, which would
# start a system service.
unpack() {
  local name=$1 deb
  shift
  say "unpacking the distribution's packages into $tools/$name: $*"
  mkdir -p "$tools/$name"
  (
    cd "$tools/$name" || exit
    apt-get -qq download "$@" || { update_package_lists && apt-get -qq download "$@"; }
    for deb in *.deb; do dpkg-deb --extract "$deb" .; done
    rm ./*.deb
  ) >&2
  mark_installed "$name" unpacked
}

need_prometheus() {
  if { have prometheus && have promtool; } || is_installed prometheus unpacked; then return; fi
  local packages=(prometheus)
  [[ $(describe_system) == debian* ]] || packages+=(promtool)
  unpack prometheus "${packages[@]}"
}

need_haproxy() {
  if have haproxy || is_installed haproxy unpacked; then return; fi
  local libraries
  apt-cache show haproxy >/dev/null 2>&1 || update_package_lists
  mapfile -t libraries < <(apt-cache depends haproxy | sed -n 's/^ *Depends: \(lib.*\)/\1/p')
  need_packages "${libraries[@]}"
  unpack haproxy haproxy
}

# The programs that the Python tests run, on PATH.
need_test_programs() {
  need_prometheus
  need_haproxy
  if ! have grpcurl && ! need_conda_tool grpcurl grpcurl=1.9; then
    say "there is no grpcurl, and no micromamba to install it with: its test will be skipped"
  fi
  if ! have cuobjdump && ! need_conda_tool cuobjdump cuda-{cuobjdump,nvdisasm}=13.0; then
    say "there is no cuobjdump, and no micromamba to install it with: SASS cannot be checked"
  fi
  PATH=$tools/venv/bin:$PATH:$tools/grpcurl/bin:$tools/cuobjdump/bin
  PATH+=:$tools/prometheus/usr/bin:$tools/haproxy/usr/sbin
}

# configure [CMAKE_OPTION]... prints only whether CUDA is in, unless it fails.
configure() {
  local log=$build/configure.log
  mkdir -p "$build"
  [[ -f $build/CMakeCache.txt ]] || cmake_options+=(-G Ninja)
  [[ -z ${TAKT_CUDA-} ]] || cmake_options+=("-DTAKT_CUDA=$TAKT_CUDA")
  if ! flock "$build" cmake -S "$root" -B "$build" "${cmake_options[@]}" "$@" >"$log" 2>&1; then
    cat "$log" >&2
    die "CMake failed"
  fi
  sed -n 's/^-- This build/takt: this build/p' "$log" >&2
}

# compile TARGET
compile() {
  # A compiler process can take 1.5 GB.
  local jobs memory_kib
  memory_kib=$(awk '/^MemTotal/ {print $2}' /proc/meminfo)
  jobs=$((memory_kib / 1500000 < $(nproc) ? memory_kib / 1500000 : $(nproc)))
  flock "$build" cmake --build "$build" --target "$1" \
    --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$((jobs > 0 ? jobs : 1))}" >&2
}
