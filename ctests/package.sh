#!/usr/bin/env bash
# package.sh BUILD LIBRARY: installs a CMake build outside the checkout, and uses it there as a user
# would. LIBRARY is the shared library that cargo made for that build.
set -euo pipefail
trap 'echo "$0:$LINENO: failed: $BASH_COMMAND" >&2' ERR

root=$(realpath "$(dirname "$0")/..")
build=$(realpath "$1")
cargo_library=$(realpath "$2")
model=$root/examples/digits/digits.onnx
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
cp -r "$root/ctests/package" user

# Nothing may depend on where it was installed.
cmake --install "$build" --prefix "$work/first" >/dev/null
mv first prefix
libdir=$(dirname "$(find "$work/prefix" -name libodla_rs.a)")

# needs PROGRAM NAME: it asks the loader for our library by that name, or not at all if that is "".
needs() {
  [[ $(readelf --dynamic "$1" | grep -o 'libodla_rs[^]]*' || true) == "$2" ]]
}

exports() {
  nm --dynamic --defined-only --portability "$1" | cut -d " " -f 1
}

echo "The library"
diff <(exports "$cargo_library") <(exports "$libdir/libodla_rs.so")
readelf --dynamic "$libdir/libodla_rs.so" | grep NODELETE

echo "find_package"
cmake -S user -B user/build -DCMAKE_PREFIX_PATH="$work/prefix" >/dev/null
cmake --build user/build >/dev/null
needs user/build/shared libodla_rs.so.0
needs user/build/static ""
user/build/shared "$model"
user/build/static "$model"

echo "pkg-config"
export PKG_CONFIG_PATH=$libdir/pkgconfig
read -ra flags <<<"$(pkg-config --cflags --libs odla_rs)"
cc user/classify.c "${flags[@]}" -o shared
LD_LIBRARY_PATH=$libdir ./shared "$model"
read -ra flags <<<"$(pkg-config --static --cflags --libs odla_rs)"
cc user/classify.c "${flags[@]/#-lodla_rs/-l:libodla_rs.a}" -o static
needs static ""
./static "$model"

echo "A program that was linked against cargo's library"
cc user/classify.c -I prefix/include "$cargo_library" -o unversioned
needs unversioned libodla_rs.so
LD_LIBRARY_PATH=$libdir ./unversioned "$model"

echo "The names of other backends"
compat=$libdir/odla_rs/compat
mkdir other
cc -c user/classify.c -I prefix/include
cc -c -fPIC user/other_backend.c
for name in odla_{dnnl,dnnl_interpreter,popart,tensorrt}; do
  [[ ! -e $libdir/lib$name.so ]]
  cc -shared other_backend.o -Wl,-soname,"lib$name.so" -o "other/lib$name.so"
  cc classify.o -L other -l"$name" -Wl,--enable-new-dtags,-rpath,"$work/other" -o existing
  [[ $(./existing "$model" 2>&1 || true) == "another backend" ]]
  LD_LIBRARY_PATH=$compat ./existing "$model"
  cc classify.o -L "$compat" -L other -l"$name" -Wl,-rpath,"$work/other:$compat" -o relinked
  ./relinked "$model"
done

echo "The C++ headers"
c++ -fsyntax-only -x c++ -I prefix/include - <<<"#include <ODLA/odla.hpp>"

echo "The command"
prefix/bin/odla run prefix/share/doc/odla_rs/examples/digits/digits.{onnx,npy}
grep -q profile prefix/share/bash-completion/completions/odla
grep -q profile prefix/share/zsh/site-functions/_odla
grep -q profile prefix/share/fish/vendor_completions.d/odla.fish
grep -q "Apache License" prefix/share/doc/odla_rs/LICENSE
