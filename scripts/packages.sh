# shellcheck shell=bash
# The distribution's packages.

explain_requirements() {
  cat >&2 <<'TEXT'
Octavo installs its own dependencies on Debian 12 and Ubuntu 24.04. Elsewhere, install these and run this again:
  tools:      GCC 12+ with OpenMP, CMake 3.25+, Ninja, pkg-config, Python 3.11+ with venv
  libraries:  fmt 9+, CLI11 2.1+, nlohmann-json 3.11+, toml++ 3, utf8proc, PCRE2, xxHash, OpenBLAS, libcurl 7.85+,
              OpenSSL, zlib, zstd, Expat, libcsv, libevent 2.1, ICU, CLD2, libzip, cmark-gfm, Highway 1.0.3+,
              Open MPI 4.1+, with their headers
  for ./test: GoogleTest with GoogleMock, clang-format 14, clang-tidy 18+, ShellCheck, Chromium
TEXT
}

has_apt() { have apt-get && have dpkg-query; }
can_install() { has_apt && { ((EUID == 0)) || have sudo; }; }
is_installed() { [[ $(dpkg-query --show --showformat='${db:Status-Status}\n' "$1" 2>/dev/null) =~ (^|$'\n')installed ]]; }

run_apt() {
  local command=(env DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 apt-get -qq "$@")
  command+=(-o DPkg::Lock::Timeout=600 -o DPkg::Use-Pty=0)
  if ((EUID == 0)); then "${command[@]}"; else sudo "${command[@]}"; fi >/dev/null
}

update_package_lists() {
  [[ -z ${package_lists_updated:-} ]] || return 0
  package_lists_updated=yes
  run_apt update || warn "apt-get update failed; going on with the package lists as they are"
}

# Where packages cannot be installed, their contents may still be there by other means, so the build gets to try.
install_packages() {
  has_apt || return 0
  local package missing=()
  for package in "$@"; do is_installed "$package" || missing+=("$package"); done
  ((${#missing[@]} > 0)) || return 0
  if can_install; then
    say "Installing ${missing[*]}"
    update_package_lists
    run_apt install --yes --no-install-recommends "${missing[@]}" && return
  fi
  warn "some packages could not be installed. As root, run: apt-get install ${missing[*]}"
}

require_program() {
  have "$1" && return
  explain_requirements
  die "$1 is not installed"
}

install_tools_and_libraries() {
  install_packages g++ cmake ninja-build pkg-config ccache libfmt-dev libcli11-dev nlohmann-json3-dev \
    libtomlplusplus-dev libutf8proc-dev libpcre2-dev libxxhash-dev libopenblas-openmp-dev libcurl4-openssl-dev \
    zlib1g-dev libzstd-dev libexpat1-dev libcsv-dev libevent-dev libicu-dev libssl-dev libhwy-dev libopenmpi-dev \
    openmpi-bin libcld2-dev libzip-dev libcmark-gfm-dev libcmark-gfm-extensions-dev
  install_xgrammar
}

install_build_packages() {
  install_tools_and_libraries
  require_program cmake
  require_program ninja
  local version
  version=$(cmake --version | sed -n 's/^cmake version //p')
  at_least "$version" 3.25 && return
  explain_requirements
  die "$(command -v cmake) is version $version"
}

install_test_packages() { install_packages libgtest-dev libgmock-dev git; }

# The tests that open translated documents skip without it.
install_office() {
  if can_install; then install_packages libreoffice-{writer,impress,calc}-nogui poppler-utils; fi
}

# unpack_packages FOLDER PACKAGE... leaves their files, and those of the packages that they lack, in FOLDER.
# Nothing is installed, so no daemon starts and no account is made. FOLDER is either whole or absent.
unpack_packages() {
  local folder=$PWD/$1 archive
  shift
  [[ ! -d $folder ]] || return 0
  say "Unpacking $* into ${folder#"$PWD"/}"
  update_package_lists
  rm -rf "$folder.partial"
  mkdir -p "$folder.partial/archives/partial"
  run_apt install --yes --no-install-recommends --reinstall --download-only -o APT::Sandbox::User=root \
    -o "Dir::Cache::Archives=$folder.partial/archives" "$@" || return
  for archive in "$folder.partial"/archives/*.deb; do dpkg-deb --extract "$archive" "$folder.partial" || return; done
  rm -r "$folder.partial/archives"
  mv "$folder.partial" "$folder"
}

# For the tests of a cluster, which only root can run.
install_slurm() {
  has_apt && ((EUID == 0)) || return 0
  install_packages iproute2
  unpack_packages .deps/slurm slurmctld slurmd slurm-client slurm-wlm-basic-plugins munge ||
    warn "Slurm could not be fetched, so the tests of a cluster will be skipped"
}
