# Read by build_wheel.sh. Sets up, under $work, a compiler for $arch whose programs need only glibc 2.28, and adds to
# $CMAKE_ARGS what the build needs to use it. Debian's own libraries serve where they do not depend on its glibc: as
# headers, and as archives for the command. The Python module takes conda-forge's shared builds.

case $arch in
  x86_64) platform=linux-64 ;;
  aarch64) platform=linux-aarch64 ;;
  *) echo "expected the architecture x86_64 or aarch64, not $arch" >&2; exit 2 ;;
esac
archives=/usr/lib/$arch-linux-gnu
if [ "$arch" != "$(uname -m)" ]; then
  tools/arm_packages.sh "$work/debian"
  archives=$work/debian$archives
fi

version=$(python -c 'import sysconfig; print(sysconfig.get_python_version())')
create="micromamba create --quiet --yes --override-channels --channel conda-forge"
$create --prefix "$work/compiler" "gxx_$platform=14" "sysroot_$platform=2.28" fmt=9
$create --prefix "$work/target" --platform $platform --no-deps "python=$version" libsodium=1.0.18 snappy
# Otherwise each program would look for its libraries in this folder first.
sed -i "s|-rpath $work/compiler/lib||g" "$work"/compiler/lib/gcc/*/*/specs
for header in CLI flatbuffers nlohmann protozero snappy.h snappy-stubs-public.h sodium sodium.h xxhash.h; do
  ln -s /usr/include/$header "$work/compiler/include/"
done

export CXX="$work/compiler/bin/$arch-conda-linux-gnu-g++"
export LDFLAGS="-static-libstdc++ -static-libgcc -Wl,--exclude-libs,ALL"
# auditwheel takes no tag of another architecture. There it finds the oldest glibc that serves.
[ "$arch" != "$(uname -m)" ] || export AUDITWHEEL_PLAT=manylinux_2_28_$arch
export AUDITWHEEL_LD_LIBRARY_PATH="$work/target/lib"
export _PYTHON_HOST_PLATFORM=linux-$arch
export SETUPTOOLS_EXT_SUFFIX=".cpython-$(echo "$version" | tr -d .)-$arch-linux-gnu.so"
export CMAKE_ARGS="${CMAKE_ARGS:-} -DCMAKE_PREFIX_PATH=$work/compiler -DPython_INCLUDE_DIR=$work/target/include/python$version
  -DLATHE_libsodium_LIBRARY=$work/target/lib/libsodium.so -DLATHE_libsodium_ARCHIVE=$archives/libsodium.a
  -DLATHE_Snappy_LIBRARY=$work/target/lib/libsnappy.so -DLATHE_Snappy_ARCHIVE=$archives/libsnappy.a"
