#!/bin/sh
# Makes an sdist, and a wheel that carries its libraries, in dist/. The argument is the interpreter to build for.
set -eu
python=${1:-python3}
PATH=$(dirname "$(command -v "$python")"):$PATH
rm -rf build/raw

if [ "$(uname)" = Darwin ]; then
  "$python" -m pip install --quiet build delocate
  repair="delocate-wheel --wheel-dir dist"
else
  "$python" -m pip install --quiet build auditwheel patchelf
  repair="auditwheel repair --wheel-dir dist"
fi
"$python" -m build --sdist --outdir dist
"$python" -m build --wheel --outdir build/raw
$repair build/raw/*.whl
