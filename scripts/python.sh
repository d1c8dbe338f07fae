# shellcheck shell=bash
# Python, the virtual environment in .deps/venv, and wheels that are unpacked for their headers and libraries.

venv_python=.deps/venv/bin/python

# Sets $python to an interpreter that is new enough and can import the module $1.
find_python() {
  for python in python3 /usr/bin/python3; do
    "$python" -c "import sys, $1; sys.exit(sys.version_info < (3, 11))" 2>/dev/null && return
  done
  return 1
}

# require_python MODULE PACKAGE
require_python() {
  find_python "$1" && return
  install_packages "$2"
  find_python "$1" && return
  explain_requirements
  die "there is no Python 3.11 or later with the module $1"
}

# run_pip COMMAND ARGUMENT...
run_pip() {
  if ! "$venv_python" -c 'import pip' 2>/dev/null; then
    require_python ensurepip python3-venv
    "$python" -m venv --clear "${venv_python%/bin/python}"
  fi
  "$venv_python" -m pip --quiet --disable-pip-version-check "$@" ||
    die "pip could not install what is needed. Check the network and the free space, and run this again"
}

venv_pip() { run_pip install --only-binary :all: "$@"; }

# Installs the named tools, or all of requirements-dev.txt, at the versions pinned there.
install_python_tools() {
  if (($# > 0)); then
    venv_pip --constraint requirements-dev.txt "$@"
  else
    [[ -e .deps/venv/bin/pytest ]] || say "Installing PyTorch and the other references of the tests (5 GB)"
    venv_pip --requirement requirements-dev.txt
  fi
}

install_bridge() {
  cmp -s requirements-bridge.txt .deps/bridge/requirements.txt && return
  say "Installing Megatron-Bridge into .deps/bridge"
  rm -rf .deps/bridge
  venv_pip --no-deps --no-compile --target .deps/bridge --requirement requirements-bridge.txt
  cp requirements-bridge.txt .deps/bridge/requirements.txt
}

# install_other_pytorch oldest|newest. The oldest is the least that pyproject.toml allows.
install_other_pytorch() {
  local torch=(--upgrade torch)
  [[ $1 == newest ]] || torch=("torch==$(sed -n 's/^torch = \["torch>=\(.*\)"\]/\1/p' pyproject.toml).0")
  [[ -e ${venv_python%python}pytest ]] || say "Installing the $1 PyTorch (5 GB)"
  venv_pip --constraint <(grep -v '^torch==' requirements-dev.txt) "${torch[@]}" peft pytest pytest-xdist
}

# For the tests of the server's page. Ubuntu has Chromium only as a snap, so there Playwright fetches its own.
install_browser() {
  has_apt && ! have chromium-headless-shell && [[ ! -d .deps/chromium ]] || return 0
  if can_install; then update_package_lists; fi
  if apt-cache show chromium-headless-shell &>/dev/null; then
    install_packages chromium-headless-shell
    return
  fi
  say "Installing Chromium into .deps/chromium"
  local flags=(--only-shell)
  if can_install; then flags+=(--with-deps); fi
  PLAYWRIGHT_BROWSERS_PATH=$PWD/.deps/chromium "$venv_python" -m playwright install "${flags[@]}" chromium && return
  rm -rf .deps/chromium
  warn "Chromium could not be installed, so the tests of the server's page may be skipped"
}

# install_wheels FOLDER NAME==VERSION... leaves FOLDER either whole or absent.
install_wheels() {
  local folder=$1 wheel missing=
  shift
  for wheel in "$@"; do
    wheel=${wheel//-/_}
    [[ -d $folder/${wheel/==/-}.dist-info ]] || missing=yes
  done
  [[ -n $missing ]] || return 0
  say "Installing $* into $folder"
  rm -rf "$folder" "$folder.partial"
  venv_pip --no-deps --no-compile --target "$folder.partial" "$@"
  mv "$folder.partial" "$folder"
}
