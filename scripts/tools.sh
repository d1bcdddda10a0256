# Sourced by the scripts. Moves to the repository's root, and fetches the tools that a script asks
# for into build/tools, without root. ODLA_TOOLS names another folder for them.

# Where the script was started, and so where the paths among its arguments lead from.
caller=$PWD
cd "$(dirname "${BASH_SOURCE[0]}")/.."
tools=${ODLA_TOOLS:-$PWD/build/tools}
export PATH=$tools/bin:$tools/venv/bin:$PATH

fail() {
  echo "error: $*" >&2
  exit 1
}

# need_python NAME==VERSION...: installs those of the Python packages that are missing.
need_python() {
  [[ -x $tools/venv/bin/pip ]] || python3 -m venv "$tools/venv"
  "$tools/venv/bin/pip" install --quiet --disable-pip-version-check "$@" || return
  # The shell remembers the Python that made the environment.
  hash -r
}

# use_environment NAME: has need_python use another environment, for packages that clash with the rest.
use_environment() {
  tools=$tools/$1
  PATH=$tools/venv/bin:$PATH
}

need_cmake() {
  command -v cmake >/dev/null && command -v ctest >/dev/null || need_python cmake==4.5.1
}

# Each version words the header a little differently, so no other will do.
need_cbindgen() {
  local version=0.29.4
  [[ $(cbindgen --version 2>/dev/null) == "cbindgen $version" ]] ||
    cargo install --quiet --locked --debug --force --root "$tools" "cbindgen@$version"
}

# python_package BUILT FOLDER: makes the package odla in FOLDER, of the sources and of the module that
# cargo has left in BUILT. Unlike a wheel, it shares its build with the library.
python_package() {
  rm -rf "$2/odla"
  mkdir -p "$2"
  cp -r python/odla "$2"
  ln -s "$(realpath "$1/libodla_native.so")" "$2/odla/_native.abi3.so"
}

# Builds the optimised library and the examples in the folder $release.
release=$PWD/build/release
build_release() {
  need_cmake
  cmake -S . -B "$release" -DCMAKE_BUILD_TYPE=Release -DODLA_BUILD_TESTS=OFF \
    --log-level=WARNING >/dev/null
  cmake --build "$release" --parallel "$(nproc)" >&2
}
