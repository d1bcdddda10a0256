//! Stores a model with its ports and settings, and loads it again.

use std::collections::BTreeMap;
use std::iter::zip;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::compiled::{Compiled, Settings};
use super::config::{Config, Items};
use super::device::Device;
use crate::backend::{DeviceName, Precision};
use crate::error::{Result, ensure, invalid};
use crate::formats::executable::{
    Archive, Bytes, Image, Record, Saver, Source, Trust, through_record,
};
use crate::graph::stored::named_field;
use crate::graph::{self, Graph, Metadata, ValueType};
use crate::ops::Training;
use crate::serve::Executor;
use crate::session::{Id, Model, Port, Room, Side, Signature};
use crate::tensor::Tensor;

/// All that is stored of a model besides its graph.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct About {
    arguments: Vec<PortRecord>,
    outputs: Vec<PortRecord>,
    precision: Precision,
    items: Items,
    config: String,
    /// What the pipeline map came to, for the ids that the graph had when it was built.
    stages: Option<BTreeMap<Arc<str>, usize>>,
    /// The index and the elements of each static argument.
    #[serde(default)]
    statics: Vec<(usize, Tensor)>,
    #[serde(default)]
    metadata: Metadata,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct PortRecord {
    id: Id<'static>,
    ids: Vec<Id<'static>>,
    #[serde(rename = "type")]
    ty: ValueType,
    limits: Vec<[usize; 2]>,
    #[serde(with = "RoomRecord")]
    room: Room,
    /// The argument that an output is, if it is one.
    argument: Option<usize>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Room")]
enum RoomRecord {
    Enough,
    #[serde(with = "elements")]
    AtMost(usize),
    Unknown,
}

named_field!(elements);

#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "expected an id: null, a number of 16 bits or a string")]
enum IdRecord {
    None,
    Number(u16),
    Text(Bytes),
}

through_record!(Id<'static>: IdRecord);

impl Record<Id<'static>> for IdRecord {
    fn of(id: &Id) -> Result<Self> {
        Ok(match id {
            Id::None => Self::None,
            Id::Number(number) => Self::Number(*number),
            Id::Text(text) => Self::Text(Bytes::new(text.to_bytes())),
        })
    }

    fn restore(self) -> Result<Id<'static>> {
        Ok(match self {
            Self::None => Id::None,
            Self::Number(number) => Id::Number(number),
            Self::Text(text) => Id::Text(text.into_c_string()?.into()),
        })
    }
}

impl PortRecord {
    fn of(port: &Port, argument: Option<usize>) -> Self {
        Self {
            id: port.id.clone(),
            ids: port.ids.to_vec(),
            ty: port.ty.clone(),
            limits: port.limits.iter().map(|sizes| [*sizes.start(), *sizes.end()]).collect(),
            room: port.room,
            argument,
        }
    }

    /// The port for `value`. Callers size their buffers by its type, so that must be the value's.
    fn port(self, graph: &Graph, value: graph::Value, arguments: &[Port]) -> Result<Port> {
        let Self { id, ids, ty, limits, mut room, argument } = self;
        let computed = graph[value].anonymous();
        ensure!(ty.may_equal(&computed), "{id} is declared as {ty}, but is {computed}");
        if let Some(count) = ty.element_count().known().filter(|_| ty != computed) {
            room = Room::AtMost(count);
        }
        let same = |index: usize| match arguments.get(index) {
            Some(argument) if argument.ty == ty => Ok(argument.key.clone()),
            _ => Err(invalid!("{id} is not argument {index}")),
        };
        let key = argument.map(same).transpose()?.unwrap_or_default();
        let limits = limits.into_iter().map(|[min, max]| min..=max).collect();
        Ok(Port { key, id, ty, ids: ids.into(), limits, room })
    }
}

/// The ports of one side. Those of the outputs may be among the `arguments`.
fn ports(all: Vec<PortRecord>, side: Side, graph: &Graph, arguments: &[Port]) -> Result<Vec<Port>> {
    let own = match side {
        Side::Argument => graph.inputs(),
        Side::Output => &graph.outputs()[..graph.outputs().len() - Training::sealed_updates(graph)],
    };
    let (expected, found) = (own.len(), all.len());
    ensure!(expected == found, "expected {expected} {side}s, found {found}");
    zip(all, own).map(|(record, own)| record.port(graph, own.value, arguments)).collect()
}

/// The device that a file was compiled for if this machine has it, and else the CPU.
fn available(stored: DeviceName) -> DeviceName {
    stored.open().map(|_| stored).unwrap_or_else(|error| {
        log::warn!("a stored executable runs on the CPU: {error}");
        DeviceName::Cpu
    })
}

/// The configuration of the executable at `path`.
pub(super) fn config_of(path: &Path) -> Result<Config> {
    let archive = Archive::open(Source::map(path)?)?;
    Config::from_stored(archive.about::<About>()?.config.as_bytes()).map(|(config, _)| config)
}

impl Compiled {
    /// Itself, as a stored executable.
    pub fn image(&self) -> Result<Image> {
        let (model, settings) = (self.model().with_static_defaults()?, &self.settings);
        let (Signature { arguments, outputs, metadata, .. }, program) =
            (&*model.signature, &model.program);
        let statics = model.statics().tensors.clone().into_iter().enumerate();
        let about = About {
            arguments: arguments.iter().map(|port| PortRecord::of(port, None)).collect(),
            outputs: outputs
                .iter()
                .map(|port| PortRecord::of(port, model.signature.index(Side::Argument, &port.key)))
                .collect(),
            precision: settings.precision,
            items: settings.items,
            config: settings.config.to_stored(&self.fused_into, program.options().tuner.as_deref()),
            stages: self.stages(),
            metadata: metadata.clone(),
            statics: statics.filter_map(|(index, tensor)| Some((index, tensor?))).collect(),
        };
        // The file holds the kernels of the plans that there are.
        if program.options().device.is_some() {
            model.inference()?.plan_ahead()?;
        }
        let saver = Saver::new(settings.config.embed_extensions);
        model.between_steps(|| Image::new(saver, program, &about, self.source))
    }

    /// Maps the stored executable at `path`.
    pub fn load_file(path: &Path, trust: Trust, device: Option<DeviceName>) -> Result<Self> {
        let loaded = Source::map(path).and_then(|source| Self::load(source, trust, device));
        loaded.map_err(|error| error.within(path.display()))
    }

    /// Loads a stored executable, after the extensions that the environment's configuration names.
    pub fn load(source: Source, trust: Trust, device: Option<DeviceName>) -> Result<Self> {
        let chosen = Device::chosen(device, &Config::from_environment()?);
        let mut archive = Archive::open(source)?;
        archive.trust = trust;
        let About { arguments, outputs, precision, items, config, stages, statics, metadata } =
            archive.about()?;
        ensure!(![items.batches_per_step, items.processors].contains(&Some(0)), "an item is 0");
        let (config, fused_into) = Config::from_stored(config.as_bytes())?;
        let config =
            config.on(chosen.unwrap_or_else(|| available(config.device.unwrap_or_default())))?;
        let policy = config.policy(items, &Graph::default(), stages)?;
        let settings = Settings { precision, items, config, ..Settings::default() };
        let options = settings.options(&fused_into)?;
        // A file cannot have its code run by asking for a GPU itself.
        if let Some(device) =
            options.device.as_ref().filter(|_| trust == Trust::Code || chosen.is_some())
        {
            device.offer_binaries(archive.binaries()?, trust == Trust::Code);
        }
        let program = archive.program(&options)?;
        let graph = program.graph()?;
        let arguments = ports(arguments, Side::Argument, &graph, &[])?;
        let outputs = ports(outputs, Side::Output, &graph, &arguments)?;
        let model = Model::new(
            Signature { arguments, outputs, metadata, ..Signature::default() },
            program,
        )?;
        model.set_statics(statics)?;
        let (executor, source) = (Executor::new(model.into(), policy), archive.source());
        Ok(Self { executor, part: None, settings, source, fused_into: fused_into.into() })
    }
}
