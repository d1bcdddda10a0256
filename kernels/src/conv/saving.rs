//! Takes packed filters apart, and puts them together again.

use super::{Algorithm, Filter, PackedFilter, direct};
use crate::matmul::stored::Stored;
use crate::{Buffer, Isa, Parts, Precision};

impl PackedFilter {
    /// Takes it apart, to be stored.
    pub fn save<'a>(&'a self, parts: &mut Parts<&'a [u8]>) {
        parts.choose(self.algorithm.name());
        self.values.save(parts);
    }

    /// The weights that were saved, unless the parts are not those of such a filter.
    ///
    /// # Panics
    /// If the filter is not valid.
    pub fn restore(isa: Isa, filter: &Filter, parts: &mut Parts<Buffer<u8>>) -> Option<Self> {
        filter.check();
        let name = parts.choice()?;
        let mut suitable = Algorithm::ALL.into_iter().filter(|one| one.suits(isa, filter));
        let algorithm = suitable.find(|one| one.name() == name)?;
        let layout = (algorithm == Algorithm::Direct).then(|| direct::lined_layout(isa, filter));
        let values = Stored::restore(algorithm.packed_len(isa, filter), layout, parts)?;
        let is_readable = algorithm == Algorithm::Direct || values.precision() == Precision::F32;
        is_readable.then_some(Self { isa, filter: *filter, algorithm, values })
    }
}
