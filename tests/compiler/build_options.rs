//! The property test of the build options: under every combination, any graph computes what the
//! reference evaluator does. Each graph goes through ONNX, which gives its values names.

use std::fs;
use std::path::{Path, PathBuf};

use odla_rs::formats::onnx;
use odla_rs::tensor::Tensor;
use odla_rs::{Computation, ErrorKind, Result};
use serde_json::{Value, json};

use crate::expected::Expected;
use crate::generate::Generator;
use crate::support::Dice;

/// Of `fusing`, `optimize_data`, `debug`, `outputs`, `graph_dumps_dir` and `hints`.
const SWITCHES: usize = 6;

/// A random model, with what each named value, inputs included, is in two runs.
struct Case {
    path: PathBuf,
    names: Vec<String>,
    /// The outputs of each run, in the order of the names.
    runs: [Expected; 2],
}

impl Case {
    /// There is none if ONNX gives the graph no agreed meaning.
    fn new(seed: u64, folder: &Path) -> Option<Self> {
        let (graph, runs) = Generator::new(seed).grow(2 + seed as usize % 6);
        let (path, mut bytes) = (folder.join("model.onnx"), vec![0; 1 << 20]);
        onnx::store_bytes(&graph, &mut bytes).unwrap();
        fs::write(&path, bytes).unwrap();
        let mut graph = match onnx::load_file(&path) {
            Err(error) if error.kind() == ErrorKind::UnsupportedOp => return None,
            loaded => loaded.unwrap(),
        };
        let named = [graph.take_labels(), graph.inputs().to_vec()].concat();
        named.into_iter().for_each(|port| graph.output(port.name, port.value));
        let names: Vec<_> = graph.outputs().iter().map(|port| port.name.to_string()).collect();
        Some(Self { path, runs: runs.map(|inputs| Expected::new(&graph, &inputs)), names })
    }

    /// Compares every output in both runs, and gives the compilation info.
    fn check(&self, build: &Value) -> Result<Value> {
        let mut computation = Computation::load(&self.path)?;
        computation.configure(&json!({"build": build}).to_string())?;
        let executable = computation.compile()?;
        let mut context = executable.context();
        let index = |name: &str| self.names.iter().position(|own| own == name).unwrap();
        for expected in &self.runs {
            for port in executable.inputs() {
                let (ty, x) = (port.ty().element_type(), &expected.outputs[index(port.name())]);
                context
                    .bind(port.name(), &odla_rs::Tensor::from_bytes(ty, x.shape(), x.bytes())?)?;
            }
            context.run()?;
            for name in executable.outputs().iter().map(|port| port.name()) {
                let (found, dtype) = (context.output(name)?, expected.outputs[index(name)].dtype());
                let found = Tensor::from_bytes(dtype, found.shape(), found.bytes())?;
                expected.check_one(index(name), &found, || format!("{name} with {build}"));
            }
        }
        Ok(serde_json::from_str(&executable.info()?).unwrap())
    }
}

/// A hint of each kind for the steps in `info`. They may contradict each other.
fn hints(info: &Value, dice: &mut Dice) -> Value {
    let (steps, mut hints) = (info["steps"].as_array().unwrap(), json!({}));
    let name = |step: &Value| step["name"].as_str().unwrap().to_owned();
    let working: Vec<_> = steps.iter().filter(|step| step["kernel"] != "copy").collect();
    for (index, step) in working.iter().enumerate() {
        let kernel = step["kernel"].as_str().unwrap();
        let is_packed_conv = kernel.starts_with("conv") && !kernel.contains("unpacked");
        hints[name(step)] = match dice.below(5) {
            0 | 1 if is_packed_conv => json!({"kernel": "direct"}),
            0 => json!({"kernel": "reference"}),
            2 | 3 => json!({"core": dice.below(info["threads"].as_u64().unwrap() as usize)}),
            4 if index > 0 => json!({"after": [name(working[dice.below(index)])]}),
            _ => Value::Null,
        };
    }
    hints
}

/// Checks one setting of the switches on one graph, with each mode of tuning, and says how many
/// candidates were timed. Gives nothing if the graph or its hints were refused.
fn check_modes(switches: usize, seed: u64, folder: &Path) -> Option<u64> {
    let _ = fs::remove_dir_all(folder);
    fs::create_dir_all(folder).unwrap();
    let (case, dice) = (Case::new(seed, folder)?, &mut Dice::new(seed));
    let [fusing, optimize_data, debug, trims, dumps, is_hinted] =
        std::array::from_fn::<_, SWITCHES, _>(|bit| switches >> bit & 1 == 1);
    let outputs = trims.then(|| [dice.pick(&case.names), dice.pick(&case.names)]);
    let mut build = json!({"fusing": fusing, "optimize_data": optimize_data, "debug": debug, "outputs": outputs});
    if is_hinted {
        build["hints"] = hints(&case.check(&build).unwrap(), dice);
    }
    build["graph_dumps_dir"] = json!(dumps.then(|| folder.join("dumps")));
    let mut timed = Vec::new();
    for mode in ["disabled", "tune_and_cache", "use_cache"] {
        build["tuning"] = json!({"mode": mode, "cache_file": folder.join("tuning.json")});
        let info = match case.check(&build) {
            Err(error) if mode == "disabled" && error.to_string().contains("the hint for") => {
                return None;
            }
            checked => checked.unwrap(),
        };
        assert_eq!(fs::remove_dir_all(folder.join("dumps")).is_ok(), dumps);
        let found = info["outputs"].as_array().unwrap();
        assert!(outputs.iter().all(|outputs| found[0]["name"] == outputs[0]));
        assert!(
            !debug || case.names.iter().all(|name| found.iter().any(|port| port["name"] == *name))
        );
        timed.push(info["timed_candidates"].as_u64().unwrap());
    }
    assert_eq!([timed[0], timed[2]], [0, 0], "only tune_and_cache times anything");
    Some(timed[1])
}

#[test]
fn every_combination_of_build_options_gives_the_reference_result() {
    let folder =
        Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("options-{}", std::process::id()));
    let mut seeds = 0..;
    let check = |switches| {
        let timed = seeds.by_ref().take(10).find_map(|seed| check_modes(switches, seed, &folder));
        timed.expect("ten graphs in a row were refused")
    };
    assert!((0..1 << SWITCHES).map(check).sum::<u64>() > 0, "nothing was tuned");
    fs::remove_dir_all(folder).unwrap();
}
