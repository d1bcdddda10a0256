//! A second backend: the reference evaluator, with storage of its own.
//!
//! It declines a random share of the nodes, and its evaluations see nothing but its own arena, so
//! each value that crosses the seam has to be moved.

use std::any::Any;
use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use odla_rs::backend::{Backend, OpenAxes, Options, Stream};
use odla_rs::error::Result;
use odla_rs::graph::{Contents, Graph, Node, Op, Value, ValueType};
use odla_rs::plan::schedule::{Buffer, Operation, Schedule};
use odla_rs::plan::{Arena, Home, Kernel, Launch, Plan, Slot, Step};
use odla_rs::tensor::Tensor;

#[derive(Debug)]
pub struct ReferenceDevice {
    pub seed: u64,
    /// The share of the nodes that it takes, in percent.
    pub share: u64,
}

#[derive(Debug)]
enum Work {
    Upload,
    /// With the types of its operands, and of its results.
    Evaluate(Box<Op>, [Vec<ValueType>; 2]),
    Download,
}

impl Kernel for Work {
    fn name(&self) -> String {
        match self {
            Self::Upload => "upload".into(),
            Self::Evaluate(op, _) => format!("device {}", op.name()),
            Self::Download => "download".into(),
        }
    }

    fn is_pure(&self) -> bool {
        !matches!(self, Self::Evaluate(op, _) if !op.is_pure())
    }
}

struct Planner<'a> {
    graph: &'a Graph,
    schedule: Schedule,
    constants: Vec<Tensor>,
    /// The buffer of each value that is on the device.
    resident: HashMap<Value, usize>,
}

impl Planner<'_> {
    fn buffer(&mut self, value: Value, home: Home) -> Result<usize> {
        let slot = slot(self.graph, value)?;
        self.schedule.buffers.push(Buffer { size: slot.size(), home, slot });
        Ok(self.schedule.buffers.len() - 1)
    }

    fn step(&mut self, work: Work, source: &str, inputs: &[usize], outputs: &[usize]) {
        let buffers = &self.schedule.buffers;
        let (all, Slot { dtype, shape }) =
            (|&at: &usize| (at, 0..buffers[at].size), &buffers[outputs[0]].slot);
        self.schedule.steps.push(Operation {
            kernel: Arc::new(work),
            inputs: inputs.iter().map(all).collect(),
            outputs: outputs.iter().map(all).collect(),
            result: ValueType::fixed(*dtype, shape),
            source: source.into(),
            fused: Vec::new(),
        });
    }

    fn allocate(&mut self, value: Value) -> Result<usize> {
        self.buffer(value, Home::Arena).inspect(|&buffer| _ = self.resident.insert(value, buffer))
    }

    fn on_device(&mut self, value: Value) -> Result<usize> {
        if let Some(&buffer) = self.resident.get(&value) {
            return Ok(buffer);
        }
        let input = self.graph.inputs().iter().position(|port| port.value == value);
        let home = input.map_or(Home::Constant(self.constants.len()), Home::Input);
        self.constants.extend(self.graph[value].to_tensor()?);
        let (host, own) = (self.buffer(value, home)?, self.allocate(value)?);
        self.step(Work::Upload, "", &[host], &[own]);
        Ok(own)
    }
}

fn slot(graph: &Graph, value: Value) -> Result<Slot> {
    Ok(Slot { dtype: graph[value].dtype, shape: graph[value].shape()? })
}

impl Backend for ReferenceDevice {
    fn name(&self) -> String {
        "reference".into()
    }

    fn supports(&self, graph: &Graph, node: &Node) -> bool {
        let mut hasher = DefaultHasher::new();
        (self.seed, node.op.name(), graph[node.outputs[0]].anonymous().to_string())
            .hash(&mut hasher);
        let is_packed = |&value: &Value| matches!(graph[value].contents, Contents::Packed(_));
        hasher.finish() % 100 < self.share && !node.inputs.iter().any(is_packed)
    }

    fn plan(&self, graph: &Graph, _: &OpenAxes, options: &Options) -> Result<Plan> {
        let schedule = Schedule { buffers: Vec::new(), steps: Vec::new(), threads: 1 };
        let mut planner =
            Planner { graph, schedule, constants: Vec::new(), resident: HashMap::new() };
        for node in graph.needed_with_readers().0 {
            let inputs = node.inputs.iter().map(|&value| planner.on_device(value));
            let inputs = inputs.collect::<Result<Vec<_>>>()?;
            let outputs = node.outputs.iter().map(|&value| planner.allocate(value));
            let outputs = outputs.collect::<Result<Vec<_>>>()?;
            let types = [&node.inputs, &node.outputs]
                .map(|all| all.iter().map(|&x| graph[x].ty.clone()).collect());
            planner.step(
                Work::Evaluate(node.op.clone().into(), types),
                &node.source,
                &inputs,
                &outputs,
            );
        }
        for (index, value) in graph.output_values().into_iter().enumerate() {
            let (own, host) =
                (planner.on_device(value)?, planner.buffer(value, Home::Output(index))?);
            planner.step(Work::Download, "", &[own], &[host]);
        }
        let [inputs, outputs] = [graph.inputs(), graph.outputs()]
            .map(|ports| ports.iter().map(|port| slot(graph, port.value)).collect::<Result<_>>());
        let Planner { schedule, constants, .. } = planner;
        schedule.ordered(&options.order)?.place(constants, [inputs?, outputs?], &options.memory)
    }

    fn stream(self: Arc<Self>) -> Result<Box<dyn Stream>> {
        Ok(Box::new(DeviceMemory::default()))
    }
}

#[derive(Debug, Default)]
struct DeviceMemory(Arena);

impl Stream for DeviceMemory {
    fn run(&mut self, launch: Launch) -> Result<()> {
        let Launch { plan, steps, operands, threads, watcher, .. } = launch;
        Launch { plan, steps, operands, arena: &mut self.0, threads, watcher }.in_host_memory(run)
    }
}

fn run(step: &Step, inputs: &[&[u8]], outputs: &mut [&mut [u8]], _: &mut [u8]) -> Result<()> {
    let work = (&*step.kernel as &dyn Any).downcast_ref().expect("a step of another backend");
    let Work::Evaluate(op, [operands, results]) = work else {
        outputs[0].copy_from_slice(inputs[0]);
        return Ok(());
    };
    assert!(step.inputs.iter().chain(&step.outputs).all(|span| span.home == Home::Arena));
    let tensor =
        |(ty, bytes): (&ValueType, &&[u8])| Tensor::from_bytes(ty.dtype, &ty.shape()?, bytes);
    let tensors = operands.iter().zip(inputs).map(tensor).collect::<Result<Vec<_>>>()?;
    for (output, result) in outputs.iter_mut().zip(op.eval(&Vec::from_iter(&tensors), results)?) {
        output.copy_from_slice(result.bytes());
    }
    Ok(())
}
