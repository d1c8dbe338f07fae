# shellcheck shell=bash
# What every set-up script shares. They all run in the root of the repository.

set -euo pipefail
trap 'exit 130' INT # Ninja and pip catch Ctrl-C, and the shell would carry on after them

say() { printf '==> %s\n' "$*" >&2; }
warn() { printf 'warning: %s\n' "$*" >&2; }
have() { command -v "$1" >/dev/null; }

die() {
  printf 'error: %s\n' "$*" >&2
  exit 1
}

bad_usage() {
  printf 'error: %s\n' "$*" >&2
  exit 2
}

# at_least 13.0 12.8
at_least() { printf '%s\n' "$2" "$1" | sort --check=quiet --version-sort; }

# One job a core, as far as memory allows 2 GiB for each.
parallel_jobs() {
  if [[ -n ${CMAKE_BUILD_PARALLEL_LEVEL:-} ]]; then
    echo "$CMAKE_BUILD_PARALLEL_LEVEL"
    return
  fi
  local cores kib file limit jobs
  cores=$(env -u OMP_NUM_THREADS -u OMP_THREAD_LIMIT nproc)
  kib=$(sed -n 's/^MemAvailable: *\([0-9]*\).*/\1/p' /proc/meminfo 2>/dev/null) || kib=0
  for file in /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes; do
    limit=$(cat "$file" 2>/dev/null) || continue
    if [[ $limit =~ ^[0-9]+$ ]] && ((limit / 1024 < kib)); then kib=$((limit / 1024)); fi
  done
  jobs=$((kib >> 21))
  echo $((jobs < 1 ? 1 : jobs < cores ? jobs : cores))
}
