//! Times the pool and every kernel but float products, on sizes that real models have.
//!
//! `cargo bench -p odla-kernels --bench layers -- [THREADS] [WORD]` runs the cases whose name
//! contains the word.

use std::hint::black_box;
use std::time::{Duration, Instant};

use odla_kernels::{
    Activation, Attention, AttentionInputs, Binary, Buffer, Cell, Epilogue, Exec, FloatMode,
    IntegerMatmul, Isa, Left, Map, MapInput, MapStep, MaskStrides, Norm, Operand, PackedBytes,
    Pool, Pooling, PoolingAxis, PoolingKind, Quantized, Recurrent, RecurrentWeights, Reduce,
    Reduction, RowStrides, Softmax, States, Strided, StridedCopy, Sums, Team, Unary, Windows,
};

const TIME_PER_CASE: Duration = Duration::from_millis(80);
/// Floats in the input and in the scratch: enough for every case.
const ROOM: usize = 1 << 21;

struct Bench<'a> {
    isa: Isa,
    team: Team<'a>,
    word: String,
    input: Buffer<f32>,
}

fn main() {
    let mut arguments = std::env::args().skip(1).filter(|argument| !argument.starts_with('-'));
    let threads = arguments.next().map_or(1, |text| text.parse().expect("a number of threads"));
    let (pool, _mode) = (Pool::new(threads), FloatMode::IEEE.enter());
    let mut input = Buffer::zeroed(ROOM).expect("memory");
    input.iter_mut().enumerate().for_each(|(at, x)| *x = (at % 53) as f32 / 265.0 - 0.1);
    let word = arguments.next().unwrap_or_default();
    let bench = Bench { isa: Isa::best(), team: pool.team(threads), word, input };

    bench.time("fork and join 1000 times", 0, 1000, |exec, _| {
        (0..1000).for_each(|_| exec.team.for_each(threads, |task, _| _ = black_box(task)));
    });
    bench.maps();
    bench.rows();
    bench.images();
    let attentions =
        [[16, 16, 32], [49, 49, 32], [128, 128, 32], [128, 128, 64], [197, 197, 64], [1, 512, 64]];
    attentions.into_iter().for_each(|size| bench.attention(size));
    bench.recurrent(Cell::Lstm);
    bench.recurrent(Cell::Gru { linear_before_reset: true });
    let products = [[128, 384, 384], [128, 384, 1536], [128, 1536, 384], [1, 768, 3072]];
    products.into_iter().for_each(|size| bench.integer(size));
}

impl Bench<'_> {
    fn maps(&self) {
        let (x, y) = (Operand::Input(0), Operand::Input(1));
        let apply = |activation, x| MapStep::Unary(Unary::Activation(activation), x);
        let scale = [MapStep::Binary(Binary::Mul, x, y), apply(Activation::RELU, Operand::Step(0))];
        for (name, dims, other, steps) in [
            ("gelu", [128, 1536], [0, 0], &[apply(Activation::Gelu, x)][..]),
            ("silu", [128, 1536], [0, 0], &[apply(Activation::Silu, x)]),
            ("add", [128, 384], [384, 1], &[MapStep::Binary(Binary::Add, x, y)]),
            ("scale columns, relu", [3136, 24], [0, 1], &scale),
            ("scale columns, relu", [3136, 256], [0, 1], &scale),
            ("scale rows, relu", [960, 49], [1, 0], &scale),
        ] {
            let (map, len) = (Map::new(&dims, &[[dims[1], 1], other], steps), dims[0] * dims[1]);
            self.time(&format!("map {name} {dims:?}"), len, len, |exec, out| {
                map.run(
                    self.isa,
                    exec,
                    &[&self.input, &self.input[len..]].map(MapInput::Floats),
                    out,
                );
            });
        }
    }

    fn rows(&self) {
        let (isa, len) = (self.isa, 128 * 384);
        let input = &self.input[..len];
        for width in [384, 96, 49] {
            let (rows, row) = (len / width, Some(&input[..width]));
            let (len, input) = (rows * width, &input[..rows * width]);
            let norm = Norm { rows, len: width, epsilon: 1e-5, centered: true };
            self.time(&format!("layer norm {width}"), len, len, |exec, out| {
                norm.run(isa, exec, input, row, row, out)
            });
            let softmax = Softmax { outer: rows, axis: width, inner: 1, log: false };
            self.time(&format!("softmax {width}"), len, len, |exec, out| {
                softmax.run(isa, exec, input, out)
            });
        }
        let mean = Reduce { op: Reduction::Mean, outer: 1, axis: 48, inner: 1024 };
        self.time("mean of columns", 1024, len, |exec, out| mean.run(isa, exec, input, out));
    }

    fn images(&self) {
        let axis = PoolingAxis {
            input: 112,
            output: 56,
            kernel: 3,
            stride: 2,
            dilation: 1,
            padding: [1; 2],
        };
        let pooling =
            Pooling { kind: PoolingKind::Max, batch: 1, height: axis, width: axis, channels: 64 };
        let len = 56 * 56 * 64;
        self.time("max pool", len, len, |exec, out| {
            pooling.run(self.isa, exec, &self.input[..4 * len], out)
        });
        for dims @ [rows, columns] in [[3, 50176], [50176, 3], [64, 3136], [3136, 64]] {
            let [source, target] = [[columns as isize, 1], [1, rows as isize]];
            let view = |strides| Strided { offset: 0, strides };
            let (copy, len) =
                (StridedCopy::new(4, &dims, view(&source), view(&target)), rows * columns);
            self.time(&format!("transpose {dims:?}"), len, len, |exec, out| {
                let (source, target) =
                    (bytemuck::cast_slice(&self.input), bytemuck::cast_slice_mut(out));
                copy.run(self.isa, exec, source, target);
            });
        }
    }

    /// Twelve heads, whose Q, K and V lie side by side as one projection leaves them.
    fn attention(&self, size @ [queries, keys, depth]: [usize; 3]) {
        let width = 12 * depth;
        let merged = RowStrides { batch: [depth, 0, 0, 0], row: 3 * width };
        let attention = Attention {
            batch: [12, 1, 1, 1],
            queries,
            keys,
            depth,
            value_depth: depth,
            scale: 0.125,
            query: merged,
            key: merged,
            value: merged,
            output: RowStrides { row: width, ..merged },
            mask: Some(MaskStrides { rows: RowStrides::default(), column: 1 }),
            ..Attention::default()
        };
        let [query, key, value] = [0, 1, 2].map(|part| &self.input[part * width..]);
        let inputs = AttentionInputs { query, key, value, mask: query, ..Default::default() };
        self.time(
            &format!("attention {size:?}"),
            queries * width,
            4 * queries * keys * width,
            |exec, out| {
                attention.run(self.isa, exec, inputs, out);
            },
        );
    }

    fn recurrent(&self, cell: Cell) {
        let rows = cell.gates() * 256;
        let operands = [128, 256, 2].map(|columns| &self.input[..rows * columns]);
        let weights = RecurrentWeights::pack(self.isa, &self.team, cell, (128, 256), operands)
            .expect("memory");
        let (layer, input) = (
            Recurrent { steps: 64, batch: 1, reverse: false, variant: None },
            &self.input[..64 * 128],
        );
        self.time(
            &format!("recurrent {cell:?}"),
            64 * 256,
            2 * 64 * rows * (128 + 256),
            |exec, out| {
                layer.run(
                    exec,
                    &weights,
                    odla_kernels::Sequences { input, ..Default::default() },
                    out,
                    States::default(),
                );
            },
        );
    }

    fn integer(&self, size @ [m, k, n]: [usize; 3]) {
        let bytes: &[u8] = bytemuck::cast_slice(&self.input);
        let operand = |len| Quantized { bytes: &bytes[..len], signed: false, zero_points: &[128] };
        let weights = PackedBytes::pack(self.isa, operand(k * n), [1, k], n).expect("memory");
        let scales = &self.input[..n];
        let epilogue = Epilogue { bias: Some(scales), ..Epilogue::default() };
        self.time(&format!("int8 matmul {size:?}"), m * n, 2 * m * k * n, |exec, out| {
            IntegerMatmul { windows: Windows::of_rows(m, k, k) }.run(
                exec,
                Left::Bytes(operand(m * k)),
                &weights,
                Sums::Scaled { scales, epilogue, out },
            );
        });
    }

    /// Prints the median time of `run`, and its rate in elements or operations.
    fn time(&self, name: &str, outputs: usize, work: usize, run: impl Fn(&mut Exec, &mut [f32])) {
        if !name.contains(&self.word) {
            return;
        }
        let [mut scratch, mut out] =
            [ROOM, outputs].map(|len| Buffer::zeroed(len).expect("memory"));
        let exec = &mut Exec { team: &self.team, scratch: &mut scratch };
        let (deadline, mut laps) = (Instant::now() + TIME_PER_CASE, Vec::new());
        while let Some(start) = Some(Instant::now()).filter(|&now| now < deadline) {
            run(exec, black_box(&mut out));
            laps.push(start.elapsed());
        }
        laps.sort();
        let [least, median] = [0, laps.len() / 2].map(|lap| laps[lap].as_secs_f64() * 1e6);
        let rate = work as f64 / median / 1e3;
        println!("{name:<46}{median:>9.1} µs{rate:>8.2} G/s  (fastest {least:.1} µs)");
    }
}
