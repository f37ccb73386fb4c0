#!/bin/sh
# Makes an sdist in dist/, and from that a wheel that carries its libraries.
# The arguments are the interpreter to build for, and on Linux the architecture: x86_64 or aarch64.
set -eu
cd "$(dirname "$0")/.."
arch=${2:-$(uname -m)}
work=$PWD/build/packaging
rm -rf "$work"
"${1:-python3}" -m venv "$work/tools"
PATH=$work/tools/bin:$PATH

if [ "$(uname)" = Darwin ]; then
  python -m pip install --quiet build delocate
  repair() { delocate-wheel --wheel-dir dist "$@"; }
else
  python -m pip install --quiet build auditwheel patchelf
  repair() { auditwheel repair --only-plat --wheel-dir dist "$@"; }
  if command -v micromamba >/dev/null; then
    . tools/manylinux.sh
  else
    echo "micromamba is not installed, so the wheel is for this architecture alone, and needs this system's glibc" >&2
    [ "$arch" = "$(uname -m)" ]
  fi
fi
python -m build --outdir "$work" --config-setting=cmake.define.LATHE_NEED_LICENCES=ON
repair "$work"/*.whl
mv "$work"/*.tar.gz dist/
