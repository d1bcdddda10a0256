//! Writes the source of a kernel: macros and stages around one of the files in `kernels`.
//!
//! kernels/prelude.cu says what a stage is.

mod address;
mod expr;
mod stage;

use std::fmt::{Display, Write};

pub use address::innermost_run;
pub use expr::{Expr, Kind, Source};

use super::driver::Geometry;
use super::work::{Argument, Summary};
use crate::plan::View;
use crate::tensor::{DType, Scalar};

/// The files that a kernel's source ends with.
#[derive(Clone, Copy)]
pub enum Template {
    Map,
    Scatter,
    Rows,
    Window,
    Product,
    Blockwise,
    Attention,
    Recurrent,
}

impl Template {
    fn files(self) -> &'static [&'static str] {
        static TENSOR_CORES: &str = include_str!("../kernels/tensor_cores.cu");
        static PRODUCT: [&str; 2] = [TENSOR_CORES, include_str!("../kernels/product.cu")];
        static ATTENTION: [&str; 2] = [TENSOR_CORES, include_str!("../kernels/attention.cu")];
        match self {
            Self::Map => &[include_str!("../kernels/map.cu")],
            Self::Scatter => &[include_str!("../kernels/scatter.cu")],
            Self::Rows => &[include_str!("../kernels/rows.cu")],
            Self::Window => &[include_str!("../kernels/window.cu")],
            Self::Blockwise => &[include_str!("../kernels/blockwise.cu")],
            Self::Product => &PRODUCT,
            Self::Attention => &ATTENTION,
            Self::Recurrent => &[include_str!("../kernels/recurrent.cu")],
        }
    }
}

/// An [`Argument`], before the step knows its operands.
#[derive(Clone)]
pub enum Field {
    Ready(Argument),
    /// The address of an element of a view's buffer, by its position.
    Read(View, usize),
    Written(View, usize),
}

impl From<Argument> for Field {
    fn from(argument: Argument) -> Self {
        Self::Ready(argument)
    }
}

impl Field {
    /// The address of the first element of a view that is read.
    pub fn read(view: &View) -> Self {
        Self::Read(view.clone(), view.offset)
    }

    /// The same for one that is written.
    pub fn written(view: &View) -> Self {
        Self::Written(view.clone(), view.offset)
    }
}

/// A kernel in the making, with the arguments of its launch.
#[derive(Clone)]
pub struct Code {
    template: Template,
    /// Whether other runs have other shapes, so that sizes and strides are arguments.
    is_open: bool,
    macros: String,
    declarations: String,
    stages: String,
    pub fields: Vec<Field>,
    pub geometry: Geometry,
    /// The bytes of scratch that it uses.
    pub scratch: usize,
    pub summary: Summary,
}

/// The C type in which elements are stored.
pub fn stored_type(dtype: DType) -> String {
    let name = if dtype == DType::Bool { DType::U8 } else { dtype };
    format!("{name:?}").to_lowercase()
}

/// The C type in which they are computed.
fn computed_type(dtype: DType) -> String {
    match dtype {
        DType::Bool => "bool".into(),
        DType::F16 | DType::BF16 => stored_type(DType::F32),
        _ => stored_type(dtype),
    }
}

/// The bits of a number in that type.
fn bits(number: Scalar, dtype: DType) -> u64 {
    let (mut bytes, is_half) = ([0; 8], dtype.is_float() && dtype.size() == 2);
    if is_half { DType::F32 } else { dtype }.write(&mut bytes, 0, number);
    u64::from_le_bytes(bytes)
}

/// C for a float that is part of a kernel's source.
pub fn float(number: f32) -> String {
    format!("__uint_as_float({:#x}u)", number.to_bits())
}

impl Code {
    pub fn new(template: Template, name: impl Into<String>, is_open: bool) -> Self {
        let (macros, declarations, stages, fields) = Default::default();
        let geometry = Geometry { blocks: 0, threads: 0, shared: 0 };
        let summary = Summary { name: name.into(), ..Summary::default() };
        Self {
            template,
            is_open,
            macros,
            declarations,
            stages,
            fields,
            geometry,
            scratch: 0,
            summary,
        }
    }

    /// Defines a macro.
    pub fn define(&mut self, name: &str, value: impl Display) -> &mut Self {
        let _ = writeln!(self.macros, "#define {name} {value}");
        self
    }

    /// Defines a macro for each pair.
    pub fn define_all(&mut self, macros: &[(&str, usize)]) -> &mut Self {
        macros.iter().fold(self, |code, (name, value)| code.define(name, value))
    }

    /// Adds an argument of a C type, and gives the C for it.
    fn field(&mut self, ty: &str, field: impl Into<Field>) -> String {
        let index = self.fields.len();
        let _ = writeln!(self.declarations, "  alignas(8) {ty} field{index};");
        self.fields.push(field.into());
        format!("a.field{index}")
    }

    /// Defines a macro that stands for an argument.
    pub fn argument(&mut self, name: &str, ty: &str, field: impl Into<Field>) -> &mut Self {
        let field = self.field(ty, field);
        self.define(name, field)
    }

    /// C for a count or a step, which wraps if it is negative.
    fn integer(&mut self, number: isize, is_open: bool) -> String {
        match is_open {
            true => self.field("u32", Argument::Word((number as u32).into())),
            false => format!("{}u", number as u32),
        }
    }

    /// Defines a size, which is an argument if it `is_open`.
    pub fn size(&mut self, name: &str, size: usize, is_open: bool) -> &mut Self {
        let size = self.integer(size as isize, is_open);
        self.define(name, size)
    }

    /// Defines sizes that may follow from any of the run's.
    pub fn sizes(&mut self, sizes: &[(&str, usize)]) -> &mut Self {
        sizes.iter().fold(self, |code, &(name, size)| code.size(name, size, code.is_open))
    }

    /// Defines a number of some type, which is an argument so that kernels are shared.
    pub fn number(&mut self, name: &str, number: impl Into<Scalar>, dtype: DType) -> &mut Self {
        self.argument(name, &computed_type(dtype), Argument::Word(bits(number.into(), dtype)))
    }

    /// Defines `name(index)` as the address of that element of a view.
    pub fn elements(&mut self, name: &str, view: &View, whole: &View) -> &mut Self {
        let start = self.field(&format!("const {}*", stored_type(view.dtype)), Field::read(whole));
        let offset = self.offset(view, 1, ["(index)", "0"]);
        self.define(&format!("{name}(index)"), format_args!("({start} + {offset})"))
    }

    /// C for the `Faults` that a node reports to.
    pub fn faults(&mut self, source: &Source) -> String {
        let first = self.field("Fault*", Argument::Fault);
        format!("(Faults{{{first}, {}}})", self.field("u64", Argument::Site(source.clone())))
    }

    /// Sets the sizes of the launch.
    pub fn launch(&mut self, blocks: usize, threads: usize, shared: usize) -> &mut Self {
        self.geometry = Geometry { blocks, threads, shared };
        self.define_all(&[("THREADS", threads), ("SHARED", shared)])
    }

    /// Launches so many threads, in blocks that share nothing.
    pub fn launch_threads(&mut self, threads: usize) -> &mut Self {
        self.launch(threads.div_ceil(128), 128, 0)
    }

    /// The pieces of the source.
    pub fn source(&self) -> Vec<&str> {
        let common =
            [include_str!("../kernels/prelude.cu"), include_str!("../kernels/arithmetic.cu")];
        let own = ["struct Args {\n", &self.declarations, "};\n", &self.stages];
        [&[&*self.macros][..], &common, &own, self.template.files()].concat()
    }
}
