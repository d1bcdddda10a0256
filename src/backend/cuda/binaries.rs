//! The kernels of one model. Each comes from a stored executable, from the disk cache or from NVRTC.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hasher;
use std::sync::Arc;
use std::thread;

use twox_hash::XxHash3_64;

use super::disk_cache;
use super::driver::{Function, Gpu, Nvrtc};
use crate::backend::{Binary, cpu};
use crate::error::{Error, ErrorKind, Result, error};
use crate::sys::{Mutex, OnceCell, as_library};
use crate::tensor::Tensor;

/// NVRTC recurses deeply.
const STACK_SIZE: usize = 16 << 20;

/// A kernel, which is loaded before the plan that asked for it is finished.
#[derive(Debug)]
pub struct Program {
    /// Of its source and the GPU's architecture.
    digest: u64,
    /// The bytes of dynamic shared memory that it needs.
    shared: usize,
    /// With the code that it was loaded from.
    loaded: OnceCell<(Function, Tensor)>,
}

impl Program {
    pub fn function(&self) -> Result<&Function> {
        let loaded = self.loaded.get().ok_or_else(|| error!(Internal, "a kernel is not loaded"))?;
        Ok(&loaded.0)
    }
}

/// A kernel that is yet to be loaded, with its source.
pub type Wanted = (Arc<Program>, String);

pub struct Binaries {
    gpu: &'static Gpu,
    programs: Mutex<HashMap<u64, Arc<Program>>>,
    /// Code from a file, with whether that is trusted.
    offered: Mutex<HashMap<u64, (Tensor, bool)>>,
}

impl Binaries {
    pub fn new(gpu: &'static Gpu) -> Self {
        Self { gpu, programs: Mutex::default(), offered: Mutex::default() }
    }

    /// The kernel whose source is these pieces. Unless it has been loaded, it is added to `wanted`.
    pub fn program(
        &self,
        source: &[&str],
        shared: usize,
        wanted: &mut Vec<Wanted>,
    ) -> Arc<Program> {
        let mut hasher = XxHash3_64::with_seed(self.gpu.card.architecture as u64);
        source.iter().for_each(|piece| hasher.write(piece.as_bytes()));
        let digest = hasher.finish();
        let new = || Arc::new(Program { digest, shared, loaded: OnceCell::new() });
        let program = self.programs.lock().entry(digest).or_insert_with(new).clone();
        if program.loaded.get().is_none() && wanted.iter().all(|(own, _)| own.digest != digest) {
            wanted.push((program.clone(), source.concat()));
        }
        program
    }

    /// Loads kernels, on as many threads as the process may use.
    pub fn load(&self, wanted: Vec<Wanted>) -> Result<()> {
        let (helpers, left) = (wanted.len().min(cpu::threads()), Mutex::new(wanted));
        let work = || {
            let next = || left.lock().pop();
            while let Some((program, source)) = next() {
                let loaded = program.loaded.get_or_try_init(|| self.obtain(&program, &source));
                loaded.inspect_err(|_| left.lock().clear())?;
            }
            Ok(())
        };
        thread::scope(|scope| {
            let builder =
                || thread::Builder::new().name("odla-nvrtc".into()).stack_size(STACK_SIZE);
            let spawn = |_| as_library(|| builder().spawn_scoped(scope, work)).ok();
            let helpers: Vec<_> = (0..helpers).map_while(spawn).collect();
            let panicked =
                |_| Err(error!(Internal, "a fault in odla-rs: loading a kernel panicked"));
            let outcomes: Vec<_> =
                helpers.into_iter().map(|own| own.join().unwrap_or_else(panicked)).collect();
            // Where no thread could be started, the work is still there.
            outcomes.into_iter().collect::<Result<()>>().and_then(|()| work())
        })
    }

    fn obtain(&self, program: &Program, source: &str) -> Result<(Function, Tensor)> {
        let (gpu, digest) = (self.gpu, program.digest);
        let load = |code: &[u8]| {
            let function = Function::load(gpu, code, program.shared)?;
            Ok::<_, Error>((function, Tensor::from_slice(&[code.len()], code)?))
        };
        let offered = self.offered.lock().get(&digest).cloned();
        let from_file = |trusted: bool| {
            load(offered.as_ref().filter(|(_, is_trusted)| *is_trusted == trusted)?.0.bytes()).ok()
        };
        if let Some(found) = from_file(true).or_else(|| load(&disk_cache::find(digest)?).ok()) {
            return Ok(found);
        }
        let nvrtc = match Nvrtc::get(gpu) {
            Ok(nvrtc) => nvrtc,
            Err(missing) => return from_file(false).ok_or(missing),
        };
        log::debug!("compiling the kernel {digest:016x}");
        let forms = nvrtc.compile(source, gpu)?;
        let loaded =
            load(&forms[0]).or_else(|error| forms.get(1).map_or(Err(error), |ptx| load(ptx)));
        let (own, driver) = (nvrtc.version, gpu.driver_version);
        let blame = |error: Error| match own > driver && error.kind() == ErrorKind::Failure {
            true => {
                let problem = format_args!("NVRTC {own} is newer than the driver's CUDA {driver}");
                error!(Library, "{error}, since {problem}: {}", Nvrtc::advice(driver))
            }
            false => error,
        };
        loaded.map_err(blame).inspect(|(_, code)| disk_cache::keep(digest, code.bytes()))
    }

    /// The code of those that have been loaded, and of those that were offered and are not yet.
    pub fn all(&self) -> Vec<Binary> {
        let offered = self.offered.lock().clone();
        // What is stored again may be trusted then, so only trusted code is passed on unused.
        let offered = offered.into_iter().filter(|(_, (_, is_trusted))| *is_trusted);
        let mut all = BTreeMap::new();
        all.extend(offered.map(|(digest, (code, _))| (digest, code)));
        let programs = self.programs.lock();
        all.extend(
            programs.values().filter_map(|own| Some((own.digest, own.loaded.get()?.1.clone()))),
        );
        all.into_iter().collect()
    }

    pub fn offer(&self, binaries: Vec<Binary>, is_trusted: bool) {
        let entries = binaries.into_iter().map(|(digest, code)| (digest, (code, is_trusted)));
        self.offered.lock().extend(entries);
    }
}
