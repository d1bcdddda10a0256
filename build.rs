//! Compiles the C half of the variadic calls, takes a digest of the sources, and sets how the shared
//! library is linked.

use std::hash::{DefaultHasher, Hasher};
use std::path::Path;
use std::{env, fs, io};

/// What decides how a graph is optimised and how its weights are packed.
const SOURCES: [&str; 7] =
    ["kernels/src", "src/backend", "src/graph", "src/ops", "src/passes", "src/plan", "src/tensor"];

fn digest(path: &Path, hasher: &mut DefaultHasher) -> io::Result<()> {
    if path.is_file() {
        return fs::read(path).map(|bytes| hasher.write(&bytes));
    }
    let paths = fs::read_dir(path)?.map(|entry| Ok(entry?.path()));
    let mut paths = paths.collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    paths.iter().try_for_each(|path| digest(path, hasher))
}

const TVM_HOST_FUNCTIONS: [&str; 7] = [
    "TVMAPISetLastError",
    "TVMBackendAllocWorkspace",
    "TVMBackendFreeWorkspace",
    "TVMBackendGetFuncFromEnv",
    "TVMBackendParallelBarrier",
    "TVMBackendParallelLaunch",
    "TVMFuncCall",
];

fn main() -> io::Result<()> {
    const SHIM: &str = "src/ffi/variadic.c";
    println!("cargo::rerun-if-changed={SHIM}");
    cc::Build::new().file(SHIM).std("c99").compile("odla_variadic");

    // Stored weights are keyed by this. Unlike a linker's build id, it is the same in the command
    // and in the library.
    let mut hasher = DefaultHasher::new();
    for folder in SOURCES.map(Path::new).into_iter().filter(|folder| folder.exists()) {
        println!("cargo::rerun-if-changed={}", folder.display());
        digest(folder, &mut hasher)?;
    }
    println!("cargo::rustc-env=ODLA_SOURCES={:016x}", hasher.finish());

    if env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "linux") {
        // Cargo hands what is for the shared library alone on to the plug-ins that depend on this
        // crate, and the loader would take those for it.
        println!("cargo::rustc-link-arg=-Wl,-soname,libodla_rs.so");
        println!("cargo::rustc-link-arg-bins=-Wl,-soname,odla");
        // Workers and thread-local destructors run our code, so `dlclose` must not unmap it.
        println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
        // The modules of TVM's c target look for these in the command.
        for name in TVM_HOST_FUNCTIONS {
            println!("cargo::rustc-link-arg-bins=-Wl,-u,{name},--export-dynamic-symbol={name}");
        }
    }
    Ok(())
}
