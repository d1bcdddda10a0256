//! Runs plans for one session: copies in, one graph launch, copies out.

#![expect(unsafe_code, reason = "launches kernels on addresses that `Plan::new` has checked")]

use std::ops::Range;
use std::ptr;
use std::sync::{Arc, Weak};

use super::driver::{Allocation, Gpu, GraphExec, Pinned, Queue};
use super::work::{Argument, Call, Callee, Work};
use crate::backend::Stream;
use crate::error::{Result, catch_panic, invalid};
use crate::plan::{Arena, Home, Kernel, Launch, Plan, Span, Step};

/// The most tiles of a product whose depth is split.
pub const TICKETS: usize = 1 << 16;
/// What kernels assume of the start of every buffer.
const ALIGNMENT: u64 = 16;
/// The graphs that a stream keeps: in all, and for one range of steps on different buffers.
const GRAPHS: usize = 128;
const GRAPHS_OF_STEPS: usize = 4;

/// The first fault of a run, as kernels/prelude.cu writes it.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Fault {
    kind: u32,
    site: u64,
    value: i64,
    limit: i64,
}

/// Captured steps.
#[derive(Debug)]
struct Captured {
    /// That of the first step, which tells its plan from all others.
    kernel: Weak<dyn Kernel>,
    steps: Range<usize>,
    places: Vec<u64>,
    graph: GraphExec,
}

#[derive(Debug)]
pub struct CudaStream {
    gpu: &'static Gpu,
    queue: Queue,
    /// The plan's arena, and then a copy of each operand that kernels cannot use where it is.
    memory: Option<Allocation>,
    tickets: Allocation,
    fault: Pinned,
    /// Where kernels find each input, and then each output.
    places: Vec<u64>,
    /// Those of the last run.
    earlier_places: Vec<u64>,
    /// The least recently used first.
    graphs: Vec<Captured>,
}

impl CudaStream {
    pub fn new(gpu: &'static Gpu) -> Result<Self> {
        let _current = gpu.enter()?;
        let (places, earlier_places, graphs) = Default::default();
        Ok(Self {
            gpu,
            queue: Queue::new(gpu)?,
            memory: None,
            tickets: Allocation::upload(gpu, &vec![0; TICKETS * size_of::<u32>()])?,
            fault: Pinned::new(gpu, size_of::<Fault>())?,
            places,
            earlier_places,
            graphs,
        })
    }

    /// Chooses the places of a plan's operands, and has the memory for them.
    fn place(
        &mut self,
        plan: &Plan,
        operands: impl Iterator<Item = *const [u8]> + Clone,
    ) -> Result<()> {
        let room = |bytes: *const [u8]| bytes.len().next_multiple_of(Arena::ALIGNMENT);
        std::mem::swap(&mut self.places, &mut self.earlier_places);
        self.places.clear();
        let mut size = plan.arena_size();
        for bytes in operands.clone() {
            let address = bytes.expose_provenance() as u64;
            let is_own = || Gpu::holding(bytes.cast()).is_some_and(|gpu| ptr::eq(gpu, self.gpu));
            let is_usable = address.is_multiple_of(ALIGNMENT) && is_own();
            size += if is_usable { 0 } else { room(bytes) };
            self.places.push(if is_usable { address } else { 0 });
        }
        let memory = match self.memory.take().filter(|memory| memory.size >= size) {
            Some(memory) => memory,
            None => {
                self.graphs.clear();
                Allocation::new(self.gpu, size)?
            }
        };
        let mut next = self.memory.insert(memory).address + plan.arena_size() as u64;
        for (place, bytes) in self.places.iter_mut().zip(operands).filter(|(place, _)| **place == 0)
        {
            *place = next;
            next += room(bytes) as u64;
        }
        Ok(())
    }

    /// Starts the launches of some steps.
    fn enqueue(&self, queue: &Queue, plan: &Plan, steps: Range<usize>) -> Result<()> {
        let (mut words, mut follows_kernel) = (Vec::new(), false);
        for (index, step) in steps.clone().zip(&plan.steps()[steps]) {
            for Call { callee, arguments } in &Work::of(step).calls {
                words.clear();
                words.extend(arguments.iter().map(|own| self.word(own, plan, step, index)));
                // SAFETY: lowering gave each launch its arguments, which lie within the step's spans
                // or in what the plan keeps alive, and the plan has checked the spans.
                let started = unsafe {
                    match callee {
                        Callee::Kernel(program, geometry) => {
                            queue.launch(program.function()?, *geometry, &words, follows_kernel)
                        }
                        Callee::Blas(blas, product) => {
                            blas.multiply(queue, *product, std::array::from_fn(|at| words[at]))
                        }
                    }
                };
                started.map_err(|error| step.kernel.blame(&step.source, error))?;
                follows_kernel = matches!(callee, Callee::Kernel(..));
            }
        }
        Ok(())
    }

    fn word(&self, argument: &Argument, plan: &Plan, step: &Step, index: usize) -> u64 {
        let arena = self.memory.as_ref().map_or(0, |memory| memory.address);
        let within = |Span { home, bytes, .. }: &Span, offset: isize| {
            let start = match *home {
                Home::Arena => arena,
                Home::Input(input) => self.places[input],
                Home::Output(output) => {
                    self.places[self.places.len() - plan.outputs().len() + output]
                }
                Home::Constant(_) => unreachable!("a constant is an argument of its own"),
            };
            (start + bytes.start as u64).wrapping_add_signed(offset as i64)
        };
        match *argument {
            Argument::Word(word) => word,
            Argument::Input(at, offset) => within(&step.inputs[at], offset),
            Argument::Output(at, offset) => within(&step.outputs[at], offset),
            Argument::Scratch(offset) => arena + (step.scratch.start + offset) as u64,
            Argument::Constant(ref constant, offset) => constant.address + offset as u64,
            Argument::Tickets => self.tickets.address,
            Argument::Fault => self.fault.start().expose_provenance() as u64,
            Argument::Site(ref node) => {
                let place = sources(step).position(|own| Some(own) == node.as_ref());
                (place.unwrap_or(0) as u64) << 32 | index as u64
            }
        }
    }

    /// Starts some steps, as one graph unless their buffers change from run to run.
    fn start(&mut self, plan: &Plan, steps: Range<usize>) -> Result<()> {
        let kernel = &plan.steps()[steps.start].kernel;
        let has_steps = |own: &Captured| {
            ptr::addr_eq(own.kernel.as_ptr(), Arc::as_ptr(kernel)) && own.steps == steps
        };
        match self.graphs.iter().rposition(|own| has_steps(own) && own.places == self.places) {
            Some(at) => self.graphs[at..].rotate_left(1),
            None => {
                self.graphs.retain(|own| own.kernel.strong_count() > 0);
                let is_crowded =
                    self.graphs.iter().filter(|own| has_steps(own)).count() >= GRAPHS_OF_STEPS;
                if is_crowded && self.places != self.earlier_places {
                    return self.enqueue(&self.queue, plan, steps);
                }
                if is_crowded || self.graphs.len() == GRAPHS {
                    let oldest = self.graphs.iter().position(|own| !is_crowded || has_steps(own));
                    oldest.map(|at| self.graphs.remove(at));
                }
                let graph =
                    GraphExec::capture(self.gpu, |queue| self.enqueue(queue, plan, steps.clone()))?;
                let (kernel, places) = (Arc::downgrade(kernel), self.places.clone());
                self.graphs.push(Captured { kernel, steps, places, graph });
            }
        }
        // SAFETY: it was captured for this plan, these places and this memory.
        self.graphs.last().map_or(Ok(()), |own| unsafe { self.queue.replay(&own.graph) })
    }

    /// Starts all that a launch asks for. Whatever the outcome, work may be under way.
    fn begin(&mut self, launch: &mut Launch) -> Result<()> {
        let (plan, steps) = (launch.plan, launch.steps.clone());
        let (inputs, outputs) = launch.operands.of(plan);
        self.place(plan, inputs.iter().copied().chain(outputs.iter().map(|own| own.cast_const())))?;
        let copy = |queue: &Queue, [to, from]: [u64; 2], size: usize| match to == from || size == 0
        {
            true => Ok(()),
            // SAFETY: one end is an operand and the other its place, and `run` waits for the copy.
            false => unsafe { queue.copy(to, from, size) },
        };
        for (input, &place) in inputs.iter().zip(&self.places).filter(|_| steps.start == 0) {
            copy(&self.queue, [place, input.addr() as u64], input.len())?;
        }
        if launch.watcher.times_steps() {
            for (index, step) in steps.clone().zip(&plan.steps()[steps.clone()]) {
                launch.watcher.before(Some(step))?;
                let time = self.queue.time(|| self.enqueue(&self.queue, plan, index..index + 1))?;
                self.check_fault(plan).map(|()| launch.watcher.after(step, Some(time)))?;
            }
        } else {
            launch.watcher.before(Some(&plan.steps()[steps.start]))?;
            self.start(plan, steps.clone())?;
        }
        let written = outputs.iter().zip(&self.places[inputs.len()..]).enumerate();
        let mut complete = written.filter(|(at, _)| steps.contains(&(plan.completion(*at) - 1)));
        complete.try_for_each(|(_, (output, &place))| {
            copy(&self.queue, [output.addr() as u64, place], output.len())
        })
    }

    /// The error for what a kernel has found, once the queue is idle.
    fn check_fault(&self, plan: &Plan) -> Result<()> {
        // SAFETY: the record is there, and no kernel is running.
        let Fault { kind, site, value, limit } =
            unsafe { self.fault.start().cast::<Fault>().read_volatile() };
        let error = match kind {
            0 => return Ok(()),
            1 => invalid!("index {value} is out of range for a dimension of size {limit}"),
            2 => invalid!("integer division of {value} by zero"),
            3 => invalid!("integer division by zero in 0 to the power {value}"),
            _ => invalid!("a sequence length of {value} is outside the {limit} steps"),
        };
        let step = &plan.steps()[site as u32 as usize];
        Err(step
            .kernel
            .blame(sources(step).nth((site >> 32) as usize).unwrap_or(&step.source), error))
    }
}

fn sources(step: &Step) -> impl Iterator<Item = &Arc<str>> {
    std::iter::once(&step.source).chain(&step.fused)
}

impl Stream for CudaStream {
    fn run(&mut self, mut launch: Launch) -> Result<()> {
        let _current = self.gpu.enter()?;
        if launch.steps.is_empty() {
            return Ok(());
        }
        // SAFETY: the record is there, and no kernel is running.
        unsafe { self.fault.start().cast::<Fault>().write_volatile(Fault::default()) };
        let begun = catch_panic(|| self.begin(&mut launch));
        // Nothing may still use the caller's memory when this returns.
        begun.and(self.queue.synchronize()).and_then(|()| self.check_fault(launch.plan))?;
        if !launch.watcher.times_steps() {
            launch.plan.steps()[launch.steps]
                .iter()
                .for_each(|step| launch.watcher.after(step, None));
        }
        Ok(())
    }

    fn arena_size(&self) -> usize {
        self.memory.as_ref().map_or(0, |memory| memory.size)
    }
}
