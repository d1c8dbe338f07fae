# shellcheck shell=bash
# Unpacks XGrammar's source package, since its wheel has no headers. cmake/XGrammar.cmake builds it from there.

xgrammar_version=0.2.9
xgrammar_sha256=87b466bca2475e29bb0323abc62c6c33cbcbcff47e5fb800a3e2099ac9620b90

# Leaves .deps/xgrammar either whole or absent.
install_xgrammar() {
  local folder=.deps/xgrammar
  ! grep -qsx "Version: $xgrammar_version" "$folder/PKG-INFO" || return 0
  say "Installing XGrammar $xgrammar_version into $folder"
  rm -rf "$folder" "$folder.partial"
  mkdir -p "$folder.partial/source"
  echo "xgrammar==$xgrammar_version --hash=sha256:$xgrammar_sha256" >"$folder.partial/requirements.txt"
  run_pip download --no-deps --no-binary xgrammar --dest "$folder.partial" \
    --requirement "$folder.partial/requirements.txt"
  tar --extract --file "$folder.partial"/xgrammar-*.tar.gz --directory "$folder.partial/source" --strip-components 1 \
    --no-same-owner
  mv "$folder.partial/source" "$folder"
  rm -r "$folder.partial"
}
