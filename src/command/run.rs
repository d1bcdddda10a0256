//! `odla run`.

use std::fmt;

use crate::{ElementType, Port, Scalar, Tensor};
use anyhow::Result;
use clap::builder::{PathBufValueParser, TypedValueParser};
use serde_json::{Value, json};

use super::arrays::Destination;
use super::inputs::Inputs;
use super::model::{Model, ModelArgs};
use super::report::{Report, port_json, render, table, with_status};

const EXAMPLES: &str = "\
Examples:
  odla run model.onnx                          Say what the model takes and gives
  odla run model.onnx image.npy                Show the start of each output
  odla run model.onnx a=x.npy b=y.npy --json   Print every element
  odla run model.onnx inputs.npz -o out.npz    Save the outputs";

/// Run a model on NumPy arrays, or say what it takes if given none.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Save the outputs by name in FILE.npz, or the only one in FILE.npy.
    #[arg(short, long, value_name = "FILE")]
    #[arg(value_parser = PathBufValueParser::new().try_map(Destination::new))]
    pub output: Option<Destination>,
    #[command(flatten)]
    model: ModelArgs,
}

/// Does the work, and returns what to print.
pub fn run(args: &Args, as_json: bool) -> Result<String> {
    let model = args.model.load()?;
    if args.model.inputs.is_empty() && args.output.is_none() && !model.inputs().is_empty() {
        // Only compiling checks the names of `--outputs`, and tells which inputs they need.
        let model =
            if args.model.build.trims() { Model::Compiled(model.compile()?) } else { model };
        let signature = Signature { inputs: model.inputs(), outputs: model.outputs() };
        return Ok(render(&signature, as_json));
    }
    let inputs = Inputs::read(model.inputs(), &args.model.inputs)?;
    let inputs = if args.model.build.trims() { inputs.given() } else { inputs.finish()? };
    let mut context = model.context(&inputs)?;
    if let Some(destination) = &args.output {
        destination.check(context.executable().outputs().len())?;
    }
    with_status("running", || context.run())?;
    let named = |port: &Port| Ok((port.name().into(), context.output(port.name())?.clone()));
    let tensors = context.executable().outputs().iter().map(named).collect::<Result<Vec<_>>>()?;
    if let Some(destination) = &args.output {
        destination.write(&tensors)?;
    }
    Ok(render(&Outputs { tensors, saved: args.output.is_some() }, as_json))
}

/// What a model takes and gives.
struct Signature<'a> {
    inputs: &'a [Port],
    outputs: &'a [Port],
}

impl fmt::Display for Signature<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sides = [("input", self.inputs), ("output", self.outputs)];
        let rows = sides.into_iter().flat_map(|(side, ports)| {
            ports.iter().map(|port| [side.into(), port.name().into(), port.ty().to_string()])
        });
        table(f, b"<<<", rows)?;
        writeln!(f, "\nTo run it, give its inputs as FILE.npz or as NAME=FILE.npy.")
    }
}

impl Report for Signature<'_> {
    fn json(&self) -> Value {
        let list = |ports: &[Port]| -> Value {
            ports.iter().map(|port| port_json(port.name(), port.ty())).collect()
        };
        json!({ "inputs": list(self.inputs), "outputs": list(self.outputs) })
    }
}

/// The results of a run.
struct Outputs {
    tensors: Vec<(String, Tensor)>,
    /// Whether a file has the elements, so that JSON need not.
    saved: bool,
}

impl fmt::Display for Outputs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 6;
        let rows = self.tensors.iter().map(|(name, tensor)| {
            let is_wide = tensor.element_type() == ElementType::F64;
            let shown = elements(tensor).take(SHOWN).map(|element| match element.as_f64() {
                // The further digits that an `f64` would show say nothing.
                Some(number) if element.is_f64() && !is_wide => format!("{:?}", number as f32),
                _ => element.to_string(),
            });
            let more = (tensor.scalars().len() > SHOWN).then(|| "...".into());
            [name.clone(), tensor.ty().to_string(), shown.chain(more).collect::<Vec<_>>().join(" ")]
        });
        table(f, b"<<<", rows)
    }
}

impl Report for Outputs {
    fn json(&self) -> Value {
        let outputs = self.tensors.iter().map(|(name, tensor)| {
            let mut output = port_json(name, &tensor.ty());
            if !self.saved {
                output["values"] = elements(tensor).collect();
            }
            output
        });
        json!({ "outputs": outputs.collect::<Value>() })
    }
}

/// The elements in row-major order. JSON has no number for NaN or an infinity, so they are text.
fn elements(tensor: &Tensor) -> impl Iterator<Item = Value> {
    tensor.scalars().map(|scalar| match scalar {
        Scalar::Str(text) => json!(text),
        Scalar::Bool(flag) => json!(flag),
        Scalar::Int(integer) => json!(integer),
        Scalar::Float(number) if number.is_finite() => json!(number),
        Scalar::Float(number) => json!(number.to_string()),
    })
}
