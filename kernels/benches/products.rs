//! Times products and convolutions of the sizes that real models have.
//!
//! `cargo bench -p odla-kernels --bench products -- [THREADS] [WORD]` runs the cases whose name
//! contains the word. Each run gets weights that have left the caches, as they have in a model.

use std::hint::black_box;
use std::time::{Duration, Instant};

use odla_kernels::{
    Activation, Buffer, Convolution, Epilogue, Exec, Expansion, Filter, FloatMode, Form, Grid,
    IntegerMatmul, Isa, Left, Matmul, PackedBytes, PackedFilter, PackedMatrix, Pool, Precision,
    Quantized, Requantizing, Sums, Target, Team, Values, Windows, peak_flops,
};

/// Copies of the weights take turns until they add up to more than a last-level cache.
const COLD_BYTES: usize = 48 << 20;
const MAX_COPIES: usize = 128;
const TIME_PER_CASE: Duration = Duration::from_millis(120);

/// `[m, k, n]`.
const MATMULS: [[usize; 3]; 16] = [
    [128, 384, 1152],
    [128, 384, 1536],
    [128, 1536, 384],
    [128, 768, 768],
    [128, 768, 3072],
    [128, 3072, 768],
    [197, 768, 2304],
    [197, 3072, 768],
    [32, 768, 768],
    [8, 768, 768],
    [4, 768, 768],
    [16, 384, 1536],
    [16, 1536, 384],
    [1, 2048, 1000],
    [1, 32, 64],
    [1024, 1024, 1024],
];

/// The same for bytes, which are requantised to bytes. The widening ones add a residual.
const BYTE_MATMULS: [[usize; 3]; 9] = [
    [3136, 64, 256],
    [3136, 256, 64],
    [3136, 144, 24],
    [784, 128, 512],
    [196, 1024, 256],
    [196, 256, 1024],
    [49, 4608, 512],
    [128, 384, 1536],
    [1, 2048, 1000],
];

/// `[image side, input channels, output channels, groups, filter side, stride]`.
const CONVOLUTIONS: [[usize; 6]; 29] = [
    [56, 16, 32, 1, 5, 1],
    [224, 3, 64, 1, 7, 2],
    [224, 3, 32, 1, 3, 2],
    [56, 64, 128, 1, 3, 2],
    [14, 512, 512, 1, 3, 2],
    [56, 64, 64, 1, 3, 1],
    [28, 128, 128, 1, 3, 1],
    [14, 256, 256, 1, 3, 1],
    [7, 512, 512, 1, 3, 1],
    [56, 64, 256, 1, 1, 1],
    [56, 256, 64, 1, 1, 1],
    [28, 128, 512, 1, 1, 1],
    [28, 512, 128, 1, 1, 1],
    [14, 256, 1024, 1, 1, 1],
    [14, 1024, 256, 1, 1, 1],
    [7, 512, 2048, 1, 1, 1],
    [7, 2048, 512, 1, 1, 1],
    [112, 16, 96, 1, 1, 1],
    [56, 144, 24, 1, 1, 1],
    [14, 64, 384, 1, 1, 1],
    [112, 32, 32, 32, 3, 1],
    [112, 96, 96, 96, 3, 2],
    [56, 144, 144, 144, 3, 1],
    [14, 384, 384, 384, 3, 1],
    [7, 960, 960, 960, 3, 1],
    [28, 240, 240, 240, 5, 1],
    [28, 192, 192, 192, 7, 1],
    [56, 128, 128, 32, 3, 1],
    [28, 256, 256, 32, 3, 1],
];

/// `[image side, input channels, expanded channels, stride]` of a 1x1 and a depthwise 3x3 filter.
const EXPANSIONS: [[usize; 4]; 5] =
    [[112, 16, 96, 2], [56, 24, 144, 1], [28, 32, 192, 1], [14, 64, 384, 1], [7, 160, 960, 1]];

struct Bench<'a> {
    isa: Isa,
    team: Team<'a>,
    word: String,
    peak: f64,
}

fn main() {
    let mut arguments = std::env::args().skip(1).filter(|argument| !argument.starts_with('-'));
    let threads = arguments.next().map_or(1, |text| text.parse().expect("a number of threads"));
    let (pool, isa, _mode) = (Pool::new(threads), Isa::best(), FloatMode::IEEE.enter());
    let peak = peak_flops(isa) * threads as f64;
    println!("{isa:?}, {threads} threads, peak {:.1} GFLOP/s", peak / 1e9);
    let word = arguments.next().unwrap_or_default();
    let bench = Bench { isa, team: pool.team(threads), word, peak };
    let has_unit = |&precision: &Precision| precision == Precision::F32 || isa.gain(precision) > 1;
    for precision in [Precision::F32, Precision::High, Precision::BF16].into_iter().filter(has_unit)
    {
        MATMULS.into_iter().for_each(|size| bench.matmul(size, precision));
    }
    BYTE_MATMULS.into_iter().for_each(|size| bench.byte_matmul(size));
    CONVOLUTIONS.into_iter().for_each(|size| bench.convolution(size));
    EXPANSIONS.into_iter().for_each(|size| bench.expansion(size));
}

fn filled(len: usize) -> Buffer<f32> {
    let mut values = Buffer::zeroed(len).expect("memory");
    values.iter_mut().enumerate().for_each(|(at, value)| *value = (at % 61) as f32 / 61.0 - 0.5);
    values
}

/// Signed bytes with a deviation of 30, as quantised weights have.
fn bell_shaped(len: usize) -> Vec<u8> {
    let states = std::iter::successors(Some(1_u64), |x| {
        Some(x.wrapping_mul(6364136223846793005).wrapping_add(1))
    });
    let mean =
        |x: u64| x.to_be_bytes()[..6].iter().map(|&byte| i32::from(byte as i8)).sum::<i32>() / 6;
    states.take(len).map(|x| mean(x) as u8).collect()
}

fn copies<T>(floats: usize, pack: impl Fn() -> T) -> Vec<T> {
    (0..COLD_BYTES.div_ceil(floats * 4).min(MAX_COPIES)).map(|_| pack()).collect()
}

fn square(
    [side, in_channels, out_channels, groups, taps, stride]: [usize; 6],
) -> (Filter, Convolution) {
    let (kernel, strides, pads) = ([taps; 2], [stride; 2], [taps / 2; 2]);
    let filter = Filter { in_channels, out_channels, groups, kernel, strides, dilations: [1; 2] };
    (
        filter,
        Convolution {
            batch: 1,
            size: [side; 2],
            pads_before: pads,
            pads_after: pads,
            gap: 0,
            blocks: Default::default(),
        },
    )
}

impl Bench<'_> {
    fn pack(&self, filter: &Filter, conv: &Convolution) -> PackedFilter {
        let source = filled(filter.weights_len());
        let algorithm = odla_kernels::Algorithm::usual(self.isa, filter, Some(conv));
        PackedFilter::pack(self.isa, &self.team, &source, filter, algorithm).expect("memory")
    }

    fn byte_matmul(&self, [m, k, n]: [usize; 3]) {
        let name = format!("int8 {m}x{k}x{n}");
        if !name.contains(&self.word) {
            return;
        }
        let ([left, right, residual], bias) = ([m * k, k * n, m * n].map(bell_shaped), filled(n));
        let [left, right] =
            [&left, &right].map(|bytes| Quantized { bytes, signed: true, zero_points: &[0] });
        let weights =
            copies(k * n / 4, || PackedBytes::pack(self.isa, right, [1, k], n).expect("memory"));
        let grid = Grid::of(Activation::Snap { step: 0.1, low: 0.0, high: 255.0 }).expect("a grid");
        let residual =
            (n > k).then_some((Values { form: Form::Bytes(grid), bytes: &residual }, grid));
        let how = Requantizing {
            scales: &[1e-4],
            bias: Some(&bias),
            is_bias_first: false,
            grid,
            residual,
        };
        let matmul = IntegerMatmul { windows: Windows::of_rows(m, k, k) };
        let scratch_len = matmul.scratch_len(&weights[0], self.team.threads());
        self.time(&name, [m * n, k], scratch_len, &weights, |exec, weights, out| {
            let out = Target {
                form: Form::Bytes(grid),
                bytes: &mut bytemuck::cast_slice_mut(out)[..m * n],
            };
            matmul.run(exec, Left::Bytes(left), weights, Sums::Requantized(how, out));
        });
    }

    fn matmul(&self, [m, k, n]: [usize; 3], precision: Precision) {
        let name = format!("matmul {precision:?} {m}x{k}x{n}");
        if !name.contains(&self.word) {
            return;
        }
        let (left, source, bias) = (filled(m * k), filled(k * n), filled(n));
        let pack = || {
            let packed = PackedMatrix::pack(self.isa, &self.team, &[(&source, n)], k, false);
            packed.and_then(|mut own| own.narrow(precision).map(|()| own)).expect("memory")
        };
        let (weights, matmul) =
            (copies(k * n, pack), Matmul { m, row_stride: k, blocks: Default::default() });
        let scratch_len = matmul.scratch_len(&weights[0], self.team.threads());
        let epilogue = Epilogue { bias: Some(&bias), ..Epilogue::default() };
        self.time(&name, [m * n, k], scratch_len, &weights, |exec, weights, out| {
            matmul.run(exec, Values::of(&left), weights, epilogue, Target::of(out));
        });
    }

    fn convolution(&self, [side, in_channels, out_channels, groups, taps, stride]: [usize; 6]) {
        let (filter, conv) = square([side, in_channels, out_channels, groups, taps, stride]);
        let pack = || self.pack(&filter, &conv);
        let algorithm = pack().algorithm().name();
        let name = format!(
            "{algorithm} {taps}x{taps}/{stride} {side}² {in_channels}>{out_channels} g{groups}"
        );
        if !name.contains(&self.word) {
            return;
        }
        let (input, bias) = (filled(side * side * in_channels), filled(out_channels));
        let weights = copies(filter.weights_len(), pack);
        let scratch_len = conv.scratch_len(&weights[0], self.team.threads());
        let epilogue = Epilogue { bias: Some(&bias), residual: None, activation: Activation::RELU };
        let outputs = conv.output_size(&filter)[0].pow(2) * out_channels;
        let depth = filter.weights_len() / out_channels;
        self.time(&name, [outputs, depth], scratch_len, &weights, |exec, weights, out| {
            conv.run(exec, Values::of(&input), weights, epilogue, Target::of(out));
        });
    }

    fn expansion(&self, [side, inputs, channels, stride]: [usize; 4]) {
        let name = format!("expanded 3x3/{stride} {side}² {inputs}>{channels}");
        if !name.contains(&self.word) {
            return;
        }
        let (first, images) = square([side, inputs, channels, 1, 1, 1]);
        let (second, conv) = square([side, channels, channels, channels, 3, stride]);
        let weights = copies(first.weights_len(), || [first, second].map(|f| self.pack(&f, &conv)));
        let (input, bias) = (filled(side * side * inputs), filled(channels));
        let (bias, activation) = (Some(&bias[..]), Activation::Clamp { low: 0.0, high: 6.0 });
        let expansion = Expansion { filter: &weights[0][0], images, bias, activation };
        let scratch_len = conv.expanded_scratch_len(expansion, &weights[0][1], self.team.threads());
        let size = [(side / stride).pow(2) * channels, 9 + inputs * stride * stride];
        self.time(&name, size, scratch_len, &weights, |exec, [filter, second], out| {
            let epilogue = Epilogue { bias, residual: None, activation };
            conv.run_expanded(
                exec,
                &input,
                Expansion { filter, ..expansion },
                second,
                epilogue,
                Target::of(out),
            );
        });
    }

    /// Prints the median time of `run`, whose `outputs` each take `depth` multiply-adds.
    fn time<W>(
        &self,
        name: &str,
        [outputs, depth]: [usize; 2],
        scratch_len: usize,
        weights: &[W],
        run: impl Fn(&mut Exec, &W, &mut [f32]),
    ) {
        let (mut scratch, mut out) = (filled(scratch_len), filled(outputs));
        let mut exec = Exec { team: &self.team, scratch: &mut scratch };
        // A short run is repeated, so that reading the clock does not count.
        let repeats = 1_000_000_usize.div_ceil(outputs * depth);
        let (began, mut times) = (Instant::now(), Vec::new());
        for weights in weights.iter().cycle().take_while(|_| began.elapsed() < TIME_PER_CASE) {
            let start = Instant::now();
            (0..repeats).for_each(|_| run(&mut exec, weights, black_box(&mut out)));
            times.push(start.elapsed().as_secs_f64() / repeats as f64);
        }
        times.sort_by(f64::total_cmp);
        let time = times[times.len() / 2];
        let rate = (2 * outputs * depth) as f64 / time;
        let share = 100.0 * rate / self.peak;
        println!("{name:<36}{:>10.2} µs{:>8.1} GFLOP/s{share:>5.0}%", time * 1e6, rate / 1e9);
    }
}
