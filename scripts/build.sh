# shellcheck shell=bash
# Configures and builds build/, which ./quickstart and ./test share.

# shellcheck source=scripts/common.sh
source scripts/common.sh
# shellcheck source=scripts/packages.sh
source scripts/packages.sh
# shellcheck source=scripts/python.sh
source scripts/python.sh
# shellcheck source=scripts/cuda.sh
source scripts/cuda.sh
# shellcheck source=scripts/parquet.sh
source scripts/parquet.sh
# shellcheck source=scripts/xla.sh
source scripts/xla.sh
# shellcheck source=scripts/xgrammar.sh
source scripts/xgrammar.sh

# cached NAME [DEFAULT] prints a setting of build/.
cached() {
  local value
  value=$(sed -n "s/^$1:[A-Z]*=//p" build/CMakeCache.txt 2>/dev/null) || true
  echo "${value:-${2:-}}"
}

# The CUDA targets that build/ is set up for, or nothing.
cached_cuda_targets() {
  if [[ $(cached OCTAVO_CUDA) != OFF && -x $(cached CMAKE_CUDA_COMPILER) ]]; then cached OCTAVO_CUDA_TARGETS; fi
}

# CMake cannot carry a build folder over to another path, generator or compiler.
needs_fresh_start() {
  [[ $(cached CMAKE_HOME_DIRECTORY) -ef . && $(cached CMAKE_GENERATOR) == Ninja ]] || return 0
  [[ -n $nvcc && ! $(cached CMAKE_CUDA_COMPILER "$nvcc") -ef $nvcc ]]
}

# configure_preset PRESET [OPTION...]
configure_preset() {
  cmake --preset "$@" >/dev/null && return
  explain_requirements
  die "CMake could not set up the build; its message is above"
}

# Sets up build/ as choose_cuda and install_parquet decided, with any further options for CMake.
configure() {
  local options=("-DOCTAVO_PARQUET=$parquet" "$@") compiler
  compiler=$(cached CMAKE_CUDA_COMPILER "$nvcc")
  if needs_fresh_start; then
    options+=(--fresh)
    compiler=$nvcc
  fi
  if [[ -n $nvcc ]]; then
    say "Configuring for the CPU, and for compute capability $cuda_targets with CUDA $(nvcc_version "$nvcc")"
    options+=(-DOCTAVO_CUDA=ON "-DCMAKE_CUDA_COMPILER=$compiler" "-DOCTAVO_CUDA_TARGETS=$cuda_targets" '-UCUDNN_*'
      '-UNCCL_*')
  else
    say "Configuring for the CPU alone"
    options+=(-DOCTAVO_CUDA=OFF)
  fi
  configure_preset default "${options[@]}"
}

# build PRESET [OPTION...]
build() { cmake --build --preset "$@" --parallel "$(parallel_jobs)"; }

# Builds build/octavo with the flags of ./test, so that the two share their objects. But a warning from an unfamiliar
# compiler must not keep a user from the program.
build_program() {
  configure "-DOCTAVO_TESTS=$(cached OCTAVO_TESTS OFF)" "-DOCTAVO_WERROR=$(cached OCTAVO_WERROR ON)"
  say "Building build/octavo"
  build default --target octavo >&2 && return
  [[ $(build default --target octavo 2>&1) =~ \[-Werror|error\ #[0-9]+-D ]] || die "the build failed"
  say "Those were only warnings. Building again, and letting them pass"
  configure "-DOCTAVO_TESTS=$(cached OCTAVO_TESTS)" -DOCTAVO_WERROR=OFF
  build default --target octavo >&2 || die "the build failed"
}
