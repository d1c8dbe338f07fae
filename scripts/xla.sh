# shellcheck shell=bash
# Installs the headers of XLA's FFI, for octavo.jax. cmake/Dependencies.cmake looks in the same folder of .deps.

# XLA runs a handler that was built with older headers, but not with newer. So this is the least of pyproject.toml.
jaxlib_version=0.10.2

# Sets $jax to ON or OFF. Nothing else needs these headers, so a failure to install them stops nothing.
install_xla_headers() {
  jax=${OCTAVO_JAX:-on}
  jax=${jax^^}
  [[ $jax =~ ^(ON|OFF)$ ]] || bad_usage "OCTAVO_JAX is '$OCTAVO_JAX'; use on or off"
  [[ $jax == ON ]] || return 0
  if (install_wheels .deps/xla "jaxlib==$jaxlib_version"); then
    find .deps/xla -name '*.so' -delete # 0.3 GB
  else
    warn "XLA's headers could not be installed, so octavo.jax will not work with this build"
    jax=OFF
  fi
}
