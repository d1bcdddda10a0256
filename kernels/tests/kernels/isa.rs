//! The choice of an instruction set.

use odla_kernels::Isa;

/// An emulator's script reads the list, to be sure of what the other tests run on.
#[test]
fn the_best_set_is_the_widest() {
    let all = Isa::available();
    println!("instruction sets: {all:?}");
    assert_eq!(all.iter().map(|isa| isa.lanes()).max(), Some(Isa::best().lanes()));
}
