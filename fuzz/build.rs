//! Lets `dlsym` find the function that stands in for all the kernels of a TVM library.

fn main() {
    println!("cargo::rustc-link-arg-examples=-Wl,--export-dynamic-symbol=stand_in");
}
