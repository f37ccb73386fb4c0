#!/bin/sh
# Makes an sdist in dist/, and from that a wheel that carries its libraries.
# The argument is the interpreter to build for.
set -eu
cd "$(dirname "$0")/.."
work=$PWD/build/packaging
rm -rf "$work"
"${1:-python3}" -m venv "$work/tools"
PATH=$work/tools/bin:$PATH

if [ "$(uname)" = Darwin ]; then
  python -m pip install --quiet build delocate
  repair() { delocate-wheel --wheel-dir dist "$@"; }
else
  python -m pip install --quiet build auditwheel patchelf
  repair() { auditwheel repair --wheel-dir dist "$@"; }
fi
python -m build --outdir "$work" --config-setting=cmake.define.LATHE_NEED_LICENCES=ON
repair "$work"/*.whl
mv "$work"/*.tar.gz dist/
