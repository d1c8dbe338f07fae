# shellcheck shell=bash
# Decides whether CUDA is built and for which GPUs, and installs the parts of the toolkit that are missing.
# cmake/Compilers.cmake and cmake/Dependencies.cmake look in the same folders of .deps.

# NVIDIA's wheels hold a whole compiler only from CUDA 13 on.
wheel_cuda=13
wheel_toolkit=.deps/cuda/nvidia/cu$wheel_cuda
toolkit_wheels=(
  nvidia-cuda-nvcc==13.0.88 nvidia-cuda-crt==13.0.88 nvidia-nvvm==13.0.88 nvidia-cuda-cccl==13.0.85
  nvidia-cuda-runtime==13.0.96 nvidia-cuda-culibos==13.0.85 nvidia-cuda-nvrtc==13.0.88 nvidia-cublas==13.1.0.3
)
cudnn_version=9.19.0.56
cudnn_frontend_version=1.18.0
nccl_version=2.28.9

# The targets of this machine's GPUs, such as "89;90a". GPUs below compute capability 8.0 are left out.
gpu_targets() {
  local capabilities
  capabilities=$(nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null) || return 0
  sed -nE 's/^ *([89]|[1-9][0-9])\.([0-9])\s*$/\1\2/p' <<<"$capabilities" | sort -nu | sed 's/^90$/90a/' | paste -sd';'
}

# The newest major version of CUDA that the driver runs, or nothing.
driver_cuda() { { nvidia-smi 2>/dev/null || true; } | sed -nE 's/.*CUDA[A-Z ]* Version *: *([0-9]+).*/\1/p' | tail -1; }

driver_runs() {
  local newest
  newest=$(driver_cuda)
  [[ -z $newest ]] || ((newest >= $1))
}

nvcc_version() { "$1" --version 2>/dev/null | sed -nE 's/.*release ([0-9]+\.[0-9]+).*/\1/p'; }

# toolkit_header NVCC NAME prints the path of a header that this compiler's toolkit, or the system, has.
toolkit_header() {
  local toolkit folder
  toolkit=$(dirname "$(dirname "$(realpath "$1")")")
  for folder in "$toolkit"/{include,targets/*/include} /usr/include{,/*-linux-gnu}; do
    [[ -f $folder/$2 ]] && echo "$folder/$2" && return
  done
  return 1
}

# is_usable NVCC TARGETS
is_usable() {
  local version codes target
  version=$(nvcc_version "$1") && at_least "$version" 12.8 && driver_runs "${version%.*}" || return 1
  toolkit_header "$1" cublasLt.h >/dev/null && toolkit_header "$1" nvrtc.h >/dev/null || return 1
  codes=$("$1" --list-gpu-code)
  for target in ${2//;/ }; do grep -qx "sm_${target%[af]}" <<<"$codes" || return 1; done
}

# find_nvcc TARGETS prints the first compiler that will do, or nothing.
find_nvcc() {
  local candidate
  for candidate in "${CUDACXX:-}" "$PWD/$wheel_toolkit/bin/nvcc" nvcc "${CUDA_HOME:-}/bin/nvcc" /usr/local/cuda*/bin/nvcc; do
    candidate=$(command -v "$candidate") && is_usable "$candidate" "$1" && echo "$candidate" && return
  done
  return 0
}

install_toolkit() {
  install_wheels .deps/cuda "${toolkit_wheels[@]}"
  # Wheels cannot hold links, and nvcc and CMake expect these.
  local library
  ln -sfn lib "$wheel_toolkit/lib64"
  for library in "$wheel_toolkit"/lib/*.so."$wheel_cuda"; do ln -sf "${library##*/}" "${library%.*}"; done
}

# install_cudnn NVCC
install_cudnn() {
  install_wheels .deps/cudnn-frontend "nvidia-cudnn-frontend==$cudnn_frontend_version"
  local header version
  if [[ $1 != "$PWD/$wheel_toolkit"/* ]] && header=$(toolkit_header "$1" cudnn_version.h); then
    grep -qE '^#define CUDNN_MAJOR +9\b' "$header" && return
  fi
  version=$(nvcc_version "$1")
  install_wheels ".deps/cudnn-cu${version%.*}" "nvidia-cudnn-cu${version%.*}==$cudnn_version"
}

# install_nccl NVCC
install_nccl() {
  [[ $1 != "$PWD/$wheel_toolkit"/* ]] && toolkit_header "$1" nccl.h >/dev/null && return
  local version
  version=$(nvcc_version "$1")
  install_wheels ".deps/nccl-cu${version%.*}" "nvidia-nccl-cu${version%.*}==$nccl_version"
}

# Sets $nvcc, which is empty for a build without CUDA, and $cuda_targets. Installs nothing.
# On a machine without a GPU, an existing toolkit is used only if $1 names targets to build for.
choose_cuda() {
  local mode=${OCTAVO_CUDA:-auto} gpus obstacle
  mode=${mode,,}
  [[ $mode =~ ^(auto|on|off|wheels)$ ]] || bad_usage "OCTAVO_CUDA is '$OCTAVO_CUDA'; use auto, on, off or wheels"
  gpus=$(gpu_targets)
  cuda_targets=${OCTAVO_CUDA_TARGETS:-${gpus:-$1}}
  nvcc=
  [[ $mode != off ]] || return 0
  if [[ $mode == auto && -z $gpus ]] && have nvidia-smi; then
    warn "nvidia-smi shows no GPU of compute capability 8.0 or more"
  fi
  [[ $mode != auto || -n $cuda_targets ]] || return 0
  cuda_targets=${cuda_targets:-90a}

  [[ $mode == wheels ]] || nvcc=$(find_nvcc "$cuda_targets")
  [[ -z $nvcc && ($mode != auto || -n $gpus) ]] || return 0
  if driver_runs "$wheel_cuda"; then
    nvcc=$PWD/$wheel_toolkit/bin/nvcc
    return
  fi
  obstacle="the driver runs CUDA $(driver_cuda), no toolkit for it was found, and the one that Octavo can install"
  obstacle+=" is CUDA $wheel_cuda. Update the driver to 580 or later, or install the CUDA toolkit 12.8 or 12.9"
  [[ $mode == auto ]] || die "$obstacle"
  warn "the GPU will not be used: $obstacle"
}

install_cuda() {
  [[ -n $nvcc ]] || return 0
  [[ $nvcc != "$PWD/$wheel_toolkit"/* ]] || install_toolkit
  install_cudnn "$nvcc"
  install_nccl "$nvcc"
}
