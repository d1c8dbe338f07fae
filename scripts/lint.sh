# shellcheck shell=bash
# The formatters and linters, each as a function that fails on a finding.

newest_clang_tidy() { sed -nE 's/^(clang-tidy-(1[89]|[2-9][0-9]))( .*)?$/\1/p' | sort --version-sort | tail -1; }
offered_clang_tidy() { apt-cache search --names-only '^clang-tidy-[0-9]+$' | newest_clang_tidy; }

# Sets $clang_format and $clang_tidy. The format is that of version 14. For clang-tidy newer is better: from version
# 21 on it passes over system headers, where older ones spend most of their time.
install_linters() {
  clang_tidy=$(compgen -c clang-tidy- | newest_clang_tidy) || true
  if can_install; then
    [[ -n $clang_tidy ]] || update_package_lists
    clang_tidy=$(printf '%s\n' "$clang_tidy" "$(offered_clang_tidy)" | newest_clang_tidy)
  fi
  install_packages clang-format-14 shellcheck ${clang_tidy:+"$clang_tidy"}
  clang_tidy=${clang_tidy:-clang-tidy}
  clang_format=$(command -v clang-format-14 || echo clang-format)
  require_program "$clang_format"
  require_program "run-$clang_tidy"
  require_program shellcheck
  install_python_tools ruff mypy
}

python_tool() { "${venv_python:?}" -m "$@"; }

# with_cpp_files COMMAND...
with_cpp_files() {
  local folder folders=()
  for folder in src include python tests bench examples cmake; do [[ ! -d $folder ]] || folders+=("$folder"); done
  find "${folders[@]}" -type f \( -name '*.cpp' -o -name '*.h' -o -name '*.cu' -o -name '*.cuh' \) -exec "$@" {} +
}

check_cpp_format() { with_cpp_files "$clang_format" --dry-run --Werror; }
check_shell() { shellcheck --external-sources quickstart test .ci/run scripts/* examples/*/*.sbatch; }

format_all() {
  with_cpp_files "$clang_format" -i
  python_tool ruff check --quiet --select I --fix
  python_tool ruff format
}

# Checks the C++ files of build/ whose paths match $1, and all that they include. nvcc checks the .cu files.
check_cpp_tidy() {
  # Clang borrows omp.h from GCC, and before version 21 refuses the arguments of its malloc attribute.
  "run-$clang_tidy" -clang-tidy-binary "$clang_tidy" -p build -quiet -j "$(parallel_jobs)" \
    "-extra-arg=-idirafter$("$(cached CMAKE_CXX_COMPILER)" -print-file-name=include)" \
    '-extra-arg=-D__malloc__(...)=__malloc__' "(?=.*\.(cpp|cxx)$).*($1)" 2>&1 |
    sed -uE '/^(\[ *[0-9]+\/[0-9]+\]\[[0-9.]+s\] )?[^ ]*clang-tidy[-0-9]* |^[0-9]+ warnings? generated\.$|^$/d'
}
