//! Loops whose body is given as a function that builds it.

use super::{Builder, Summary};
use crate::error::{Result, ensure};
use crate::graph::{Dim, Value, ValueType, Values};
use crate::tensor::DType;

/// Builds one iteration. `Host` is a builder, or something that holds one.
type Step<'a, Host> = &'a dyn Fn(&mut Host, &[Value]) -> Result<Values>;

impl AsMut<Self> for Builder {
    fn as_mut(&mut self) -> &mut Self {
        self
    }
}

impl Builder {
    /// A loop, with the `start` of [`Builder::repeat`]. `step` takes its parameters and gives its
    /// results, and may be called several times.
    pub fn loop_with<Host: AsMut<Self>>(
        host: &mut Host,
        start: &[Value],
        step: Step<Host>,
    ) -> Result<Values> {
        let mut types = vec![ValueType::fixed(DType::I64, &[]), ValueType::fixed(DType::Bool, &[])];
        types.extend(start[2..].iter().map(|&value| host.as_mut()[value].anonymous()));
        // Each round loosens the carried types to admit what the body gives, until they all do. What
        // the body only hands on is not carried, so that weights stay constants.
        let mut is_carried = vec![true; start.len()];
        loop {
            let mark = host.as_mut().mark();
            let parameter = |at: usize| {
                if is_carried[at] { host.as_mut().placeholder(&types[at]) } else { Ok(start[at]) }
            };
            let parameters = (0..start.len()).map(parameter).collect::<Result<Values>>()?;
            let results = step(host, &parameters)?;
            let (least, found) = (start.len() - 1, results.len());
            ensure!(least <= found, "expected a body with {least} results or more, found {found}");
            let before = (types.clone(), is_carried.clone());
            for (at, &next) in (2..start.len()).zip(&results[1..]) {
                is_carried[at] &= next != parameters[at];
                if is_carried[at] {
                    types[at] = types[at].join(&host.as_mut()[next].anonymous())?;
                }
            }
            if (&types, &is_carried) == (&before.0, &before.1) {
                let kept = |all: &[Value], first: usize| -> Values {
                    let is_kept = |&(at, _): &(usize, _)| is_carried.get(at) != Some(&false);
                    (first..).zip(all.iter().copied()).filter(is_kept).map(|(_, own)| own).collect()
                };
                let mut lasts = host.as_mut().repeat(
                    mark,
                    &kept(start, 0),
                    &kept(&parameters, 0),
                    &kept(&results, 1),
                )?;
                (2..start.len())
                    .filter(|&at| !is_carried[at])
                    .for_each(|at| lasts.insert(at - 2, start[at]));
                return Ok(lasts);
            }
        }
    }

    /// A loop over axis 0 of the `scanned` values. `step` takes the states and a slice of each, and
    /// gives the next states and then values to stack. The results are the last states and the stacks.
    pub fn scan<Host: AsMut<Self>>(
        host: &mut Host,
        states: &[Value],
        scanned: &[Value],
        step: Step<Host>,
    ) -> Result<Values> {
        let (b, mut length) = (host.as_mut(), Dim::UNKNOWN);
        for &x in scanned {
            length = length.unify(b.dim(x, 0)?, "the lengths of the scanned inputs")?;
        }
        let start = [&[b.size_value(length)?, b.scalar(DType::Bool, true)?], states].concat();
        Self::loop_with(host, &start, &|host, parameters| {
            let mut arguments = parameters[2..].to_vec();
            for &x in scanned {
                arguments.push(host.as_mut().gather(x, parameters[0], 0)?);
            }
            Ok([parameters[1]].into_iter().chain(step(host, &arguments)?).collect())
        })
    }

    /// The running log Σ exp x along an axis.
    pub fn cumulative_log_sum_exp(&mut self, x: Value, axis: i64) -> Result<Value> {
        self.widened(x, |b, x| {
            let slices = b.move_axis(x, axis, 0)?;
            let (dims, nothing) = (b.dims(slices)?, b.scalar_like(x, f64::NEG_INFINITY)?);
            let start = b.broadcast(nothing, &dims[1..])?;
            let sums = Self::scan(b, &[start], &[slices], &|b, pair| {
                let pair = b.stack(pair, 0)?;
                Ok(Values::from_elem(b.summarize(Summary::LogSumExp, pair, &[0], false)?, 2))
            })?;
            let sums = b.reshape(sums[1], &dims)?;
            b.move_axis(sums, 0, axis)
        })
    }
}
