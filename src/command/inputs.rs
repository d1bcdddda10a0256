//! Finds a tensor for each input of a model: from files, or made up.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::str::FromStr;

use crate::{ElementType, Port, Tensor};
use anyhow::{Context, Result, anyhow, ensure};

use super::arrays::{self, Arrays};

/// How to make up the inputs that are not given.
#[derive(clap::Args)]
pub struct SampleArgs {
    /// The shape of one made-up input, or of all that it fits. Other open sizes are 1.
    #[arg(short, long, value_name = "[NAME=]AxB")]
    shape: Vec<ShapeChoice>,
    /// The seed of the made-up inputs.
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
}

impl SampleArgs {
    /// Whether any shape was asked for.
    pub fn has_shapes(&self) -> bool {
        !self.shape.is_empty()
    }

    /// A named tensor for each port: from the files that `arguments` name, or else made up.
    pub fn inputs(&self, ports: &[Port], arguments: &[OsString]) -> Result<Vec<(String, Tensor)>> {
        let mut inputs = Inputs::read(ports, arguments)?;
        inputs.make_up(&self.shape, self.seed)?;
        inputs.finish()
    }
}

/// The inputs of a model, each with the tensor found for it so far.
pub struct Inputs<'a>(Vec<Slot<'a>>);

struct Slot<'a> {
    port: &'a Port,
    tensor: Option<Tensor>,
}

impl<'a> Inputs<'a> {
    /// Reads the files that the command line names.
    pub fn read(ports: &'a [Port], arguments: &[impl AsRef<OsStr>]) -> Result<Self> {
        let mut inputs = Self(ports.iter().map(|port| Slot { port, tensor: None }).collect());
        arguments.iter().try_for_each(|argument| inputs.add(argument.as_ref()))?;
        Ok(inputs)
    }

    fn add(&mut self, argument: &OsStr) -> Result<()> {
        let (name, path) = split(argument);
        let added = match (name, arrays::read(path)?) {
            (Some(name), Arrays::One(tensor)) => self.set(name, tensor),
            (None, Arrays::One(tensor)) => match &mut self.0[..] {
                [only] => only.set(tensor),
                _ => Err(anyhow!("name its input, as in NAME=FILE.npy: {}", self.wanted())),
            },
            (None, Arrays::Named(tensors)) => {
                tensors.into_iter().try_for_each(|(name, tensor)| self.set(&name, tensor))
            }
            (Some(_), Arrays::Named(_)) => Err(anyhow!("give a .npz file without NAME=")),
        };
        added.with_context(|| path.display().to_string())
    }

    fn set(&mut self, name: &str, tensor: Tensor) -> Result<()> {
        let index = self.position(name)?;
        self.0[index].set(tensor)
    }

    fn position(&self, name: &str) -> Result<usize> {
        let index = self.0.iter().position(|slot| slot.port.name() == name);
        index.with_context(|| format!("no input is named {name:?}: {}", self.wanted()))
    }

    fn wanted(&self) -> String {
        let listed = if self.0.is_empty() { "none".into() } else { list(self.0.iter()) };
        format!("the model takes {listed}")
    }

    /// Makes up a tensor for each input that has none. An open size is 1 unless `shapes` gives it.
    fn make_up(&mut self, shapes: &[ShapeChoice], seed: u64) -> Result<()> {
        let mut random = fastrand::Rng::with_seed(seed);
        for ShapeChoice { name, shape } in shapes {
            let Some(name) = name else { continue };
            let index = self.position(name)?;
            self.0[index].make_up(shape, &mut random)?;
        }
        for ShapeChoice { shape, .. } in shapes.iter().filter(|choice| choice.name.is_none()) {
            let wanted = self.wanted();
            let mut fitting =
                self.unfilled().filter(|slot| slot.port.ty().admits(shape)).peekable();
            ensure!(fitting.peek().is_some(), "the shape {shape:?} fits no input left: {wanted}");
            fitting.try_for_each(|slot| slot.make_up(shape, &mut random))?;
        }
        self.unfilled().try_for_each(|slot| {
            let (name, sizes) = (slot.port.name(), slot.port.ty().shape());
            let sizes = sizes
                .with_context(|| format!("input {name:?} has no declared shape: use --shape"))?;
            let shape: Vec<_> = sizes.iter().map(|size| size.unwrap_or(1)).collect();
            slot.make_up(&shape, &mut random)
        })
    }

    fn unfilled(&mut self) -> impl Iterator<Item = &mut Slot<'a>> {
        self.0.iter_mut().filter(|slot| slot.tensor.is_none())
    }

    /// The named tensors in the model's order, if every input has one.
    pub fn finish(self) -> Result<Vec<(String, Tensor)>> {
        let missing = list(self.0.iter().filter(|slot| slot.tensor.is_none()));
        ensure!(missing.is_empty(), "nothing is given for {missing}");
        Ok(self.given())
    }

    /// The named tensors that there are.
    pub fn given(self) -> Vec<(String, Tensor)> {
        self.0
            .into_iter()
            .filter_map(|slot| Some((slot.port.name().into(), slot.tensor?)))
            .collect()
    }
}

impl Slot<'_> {
    fn set(&mut self, tensor: Tensor) -> Result<()> {
        self.check(tensor.element_type(), tensor.shape())?;
        self.tensor = Some(tensor);
        Ok(())
    }

    fn check(&self, element_type: ElementType, shape: &[usize]) -> Result<()> {
        ensure!(self.tensor.is_none(), "input {:?} is given twice", self.port.name());
        Ok(self.port.check(element_type, shape)?)
    }

    /// Floats lie in -1..1 and bytes are random. Wider integers and booleans are 1, which is a
    /// valid token, index, length, divisor and mask.
    fn make_up(&mut self, shape: &[usize], random: &mut fastrand::Rng) -> Result<()> {
        let element_type = self.port.ty().element_type();
        self.check(element_type, shape)?;
        let element = |_: &[usize]| match element_type {
            ElementType::I8 | ElementType::U8 => random.u8(..).into(),
            _ if element_type.is_float() => 2.0 * random.f64() - 1.0,
            _ => 1.0,
        };
        let tensor = match element_type {
            ElementType::Str => Tensor::zeros(element_type, shape),
            _ => Tensor::from_fn(element_type, shape, element),
        };
        self.tensor = Some(tensor.with_context(|| format!("input {:?}", self.port.name()))?);
        Ok(())
    }
}

fn list<'a>(slots: impl Iterator<Item = &'a Slot<'a>>) -> String {
    slots.map(|slot| slot.port.to_string()).collect::<Vec<_>>().join(", ")
}

/// Splits `[NAME=]FILE`. Either part may contain `=`, so the file is the longest end that exists.
fn split(argument: &OsStr) -> (Option<&str>, &Path) {
    let (bytes, whole) = (argument.as_bytes(), (None, Path::new(argument)));
    let signs = (0..bytes.len()).filter(|&at| bytes[at] == b'=');
    let mut splits = signs.filter_map(|at| {
        let name = str::from_utf8(&bytes[..at]).ok()?;
        Some((Some(name), Path::new(OsStr::from_bytes(&bytes[at + 1..]))))
    });
    let existing = [whole].into_iter().chain(splits.clone()).find(|(_, path)| path.exists());
    existing.or_else(|| splits.next()).unwrap_or(whole)
}

/// `[NAME=]2x3`: a shape for one input, or for all that it fits.
#[derive(Clone)]
struct ShapeChoice {
    name: Option<String>,
    shape: Vec<usize>,
}

impl FromStr for ShapeChoice {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, sizes) = text.rsplit_once('=').map_or((None, text), |(a, b)| (Some(a), b));
        let shape = sizes.split_terminator(['x', ',']).map(str::parse).collect::<Result<_, _>>();
        let shape = shape.context("expected sizes such as 1x128, or NAME=1x128")?;
        Ok(Self { name: name.map(Into::into), shape })
    }
}
