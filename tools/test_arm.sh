#!/bin/sh
# Cross-builds for Linux on ARM, runs the C++ tests under QEMU, and compares the results of the traps with this machine's.
set -eu
cd "$(dirname "$0")/.."
work=$PWD/build/arm
tools/arm_packages.sh "$work/debian"
cmake -S . -B "$work" -G Ninja -DLATHE_TESTS=ON -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ \
  -DCMAKE_CXX_FLAGS_RELEASE="-O2 -DNDEBUG" -DCMAKE_PREFIX_PATH="$work/debian/usr" \
  -DCMAKE_EXE_LINKER_FLAGS="-L$work/debian/usr/lib/aarch64-linux-gnu"
cmake --build "$work" --target lathe_tests lathe_command
emulate="qemu-aarch64 -L /usr/aarch64-linux-gnu"
$emulate "$work/lathe_tests" --gtest_brief=1

mkdir -p "$work/traps"
python - "$work/traps" tests/simplify/traps/*.onnxtxt <<'END'
import pathlib, sys, onnx
for trap in map(pathlib.Path, sys.argv[2:]):
    onnx.save(onnx.parser.parse_model(trap.read_text()), f"{sys.argv[1]}/{trap.stem}.onnx")
END
for trap in "$work"/traps/*.onnx; do
  graphlathe simplify "$trap" -o "$trap.here" --quiet
  $emulate "$work/graphlathe" simplify "$trap" -o "$trap.arm" --quiet
  cmp "$trap.here" "$trap.arm"
done
echo "$(find "$work/traps" -name '*.arm' | wc -l) traps give the same bytes on ARM"
