#!/bin/sh
# Installs the system packages that graphlathe builds with, if any is missing.
#   --test    also the emulator of an older processor
#   --arm     also the emulator and the compiler for ARM
#   --lint    also the linters
#   --fuzz    also Clang with libFuzzer
#   --print   only print the command
set -eu

if command -v apt-get >/dev/null; then
  install="apt-get install -y --no-install-recommends"
  packages="g++ cmake ninja-build ccache python3-dev python3-venv age libcli11-dev libflatbuffers-dev libfmt-dev
    libgtest-dev libprotozero-dev librapidcheck-dev libsnappy-dev libsodium-dev libxxhash-dev nlohmann-json3-dev"
  emulators="qemu-user"
  linters="clang-format clang-tidy"
  fuzzers="clang libclang-rt-dev llvm"
  has() { dpkg-query -W -f '${Status}' "$1" 2>/dev/null | grep -q 'ok installed'; }
elif command -v brew >/dev/null; then
  install="brew install"
  packages="cmake ninja ccache age cli11 flatbuffers fmt googletest protozero rapidcheck snappy libsodium xxhash
    nlohmann-json"
  emulators=""
  linters="clang-format llvm"
  fuzzers="llvm"
  has() { brew list "$1" >/dev/null 2>&1; }
else
  echo "neither apt-get nor brew is here: install the libraries that docs/install.md lists"
  exit 0
fi

case "${1:-}" in
  --test) packages="$packages $emulators" ;;
  --arm) packages="$packages $emulators g++-aarch64-linux-gnu" ;;
  --lint) packages="$packages $linters" ;;
  --fuzz) packages="$packages $fuzzers" ;;
  --print) echo $install $packages; exit 0 ;;
esac

wanted=""
for package in $packages; do has "$package" || wanted="$wanted $package"; done
[ -n "$wanted" ] || exit 0

case "$install" in
  apt-get*)
    [ "$(id -u)" = 0 ] && sudo="" || sudo=sudo
    $sudo apt-get update -qq
    $sudo env DEBIAN_FRONTEND=noninteractive $install -qq $wanted ;;
  *) $install $wanted ;;
esac
