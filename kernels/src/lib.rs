//! Vector kernels and the thread pool. This crate knows nothing of graphs.
//!
//! A kernel is a plain-data descriptor with a `run` method. A run never allocates, accepts any
//! contents in its scratch and any element-aligned buffers, and panics on a slice of the wrong
//! length. In [`FloatMode::IEEE`], the bits of its result do not depend on the number of threads.

mod activation;
mod attention;
mod axes;
mod blockwise;
mod buffer;
mod cache;
mod conv;
mod copy;
mod exec;
mod extremes;
mod float16;
mod guard;
mod integer;
mod isa;
mod map;
mod math;
mod matmul;
mod maxima;
mod norm;
mod os;
mod parts;
mod peak;
mod pool;
mod pooling;
mod raw;
mod recurrent;
mod reduce;
mod sampling;
mod simd;
mod softmax;
mod units;
mod values;
mod vector;

pub use activation::Activation;
pub use attention::{Attention, AttentionInputs, MaskStrides, Past, RowStrides};
pub use blockwise::{BlockCoding, BlockMatmul, BlockMatrix};
pub use buffer::{Buffer, Memory, OutOfMemory, SparePages, recycle_pages};
pub use conv::{
    Algorithm, Convolution, Expansion, Filter, FilterGradient, LooseConvolution, PackedFilter,
    PlanarConvolution,
};
pub use copy::{Strided, StridedCopy};
pub use exec::{Disjoint, Exec};
pub use extremes::{Extremes, Ranking};
pub use float16::{narrow_f16, widen_f16};
pub use integer::{IntegerMatmul, Left, PackedBytes, Quantized, Quantizing, Requantizing, Sums};
pub use isa::{Isa, vectorized};
pub use map::{Binary, ByteMap, Comparison, Map, MapInput, MapStep, Operand, Unary};
pub use matmul::{
    BatchedMatmul, Blocks, DoubleMatmul, Epilogue, Load, Matmul, MatrixStrides, PackedMatrix,
    Precision,
};
pub use norm::Norm;
pub use os::{Affinity, generation, with_signals_blocked};
pub use parts::Parts;
pub use peak::peak_flops;
pub use pool::{FloatMode, FloatModeGuard, Pool, Seat, Spawn, Team};
pub use pooling::{Pooling, PoolingAxis, PoolingKind};
pub use recurrent::{Cell, Recurrent, RecurrentWeights, Sequences, States, Variant};
pub use reduce::{Reduce, Reduction};
pub use sampling::Sampling;
pub use softmax::Softmax;
pub use units::Windows;
pub use values::{Form, Grid, Recode, Target, Values};
