//! Links a plug-in that has the library inside it. The backend for Triton is linked so too.

fn main() {
    // The process may have the library too, whose C API must stay its own.
    println!("cargo::rustc-link-arg-cdylib=-Wl,--exclude-libs,ALL");
}
