//! Reads and checks graph JSON.

use std::fmt::Display;
use std::ops::Range;

use serde_json::Value as Json;

use crate::backend::external::dlpack::DlTensor;
use crate::backend::external::tvm::{COPY, EntryType, NOP};
use crate::error::{Error, Result, ensure, error, invalid};

/// One tensor of a graph.
#[derive(Debug)]
pub struct Entry {
    /// Its type.
    pub ty: EntryType,
    /// Entries with the same number share one buffer. It is below the number of entries.
    pub storage: usize,
}

/// What a node runs.
#[derive(Debug)]
pub struct Call {
    /// The name of the function.
    pub function: String,
    /// Whether the function is given each tensor in one dimension.
    pub flatten: bool,
    /// The entries that it reads.
    pub inputs: Vec<usize>,
}

impl Call {
    /// The type that the function is given `entry` as.
    pub fn argument_type(&self, entry: &Entry) -> EntryType {
        if self.flatten { entry.ty.flattened() } else { entry.ty.clone() }
    }
}

/// An input, a weight or an operator.
#[derive(Debug)]
pub struct Node {
    /// Its name.
    pub name: String,
    /// What it runs, unless it is an input or a weight.
    pub call: Option<Call>,
    /// The entries that it gives.
    pub outputs: Range<usize>,
}

impl Node {
    /// `error`, said to have happened in this node.
    pub fn blame(&self, error: Error) -> Error {
        error.within(format_args!("node {:?}", self.name))
    }
}

/// A graph in which every index is in range.
#[derive(Debug)]
pub struct TvmGraph {
    /// The nodes, in the order in which they run.
    pub nodes: Vec<Node>,
    /// The tensors.
    pub entries: Vec<Entry>,
    /// The nodes that are inputs or weights, each of which has one entry.
    pub arguments: Vec<usize>,
    /// The entries that are outputs.
    pub heads: Vec<usize>,
}

impl TvmGraph {
    /// Reads the text of a graph.
    pub fn parse(text: &[u8]) -> Result<Self> {
        let json: Json =
            serde_json::from_slice(text).map_err(|cause| invalid!("this is not JSON: {cause}"))?;
        let entries = entries(&json["attrs"]).map_err(|error| error.within("\"attrs\""))?;
        let listed = at(&json, "nodes", list)?;
        let rows = each(&json, "node_row_ptr", |row| index(row, entries.len() + 1))?;
        let (expected, found) = (listed.len() + 1, rows.len());
        ensure!(expected == found, "expected {expected} items in \"node_row_ptr\", found {found}");
        let covers = rows.is_sorted() && rows[0] == 0 && rows[listed.len()] == entries.len();
        ensure!(covers, "expected \"node_row_ptr\" to rise from 0 to {}", entries.len());
        let mut graph =
            Self { nodes: Vec::new(), entries, arguments: Vec::new(), heads: Vec::new() };
        for (number, (json, row)) in listed.iter().zip(rows.windows(2)).enumerate() {
            let node = graph.node(json, row[0]..row[1]);
            graph.nodes.push(node.map_err(|error| error.within(format_args!("node {number}")))?);
        }
        graph.arguments = each(&json, "arg_nodes", |node| graph.argument(node))?;
        graph.heads = each(&json, "heads", |head| graph.entry(head))?;
        ensure!(!graph.heads.is_empty(), "expected an output in \"heads\", found none");
        Ok(graph)
    }

    /// The name and the entry of each input or weight.
    pub fn argument_entries(&self) -> impl Iterator<Item = (&str, &Entry)> {
        let nodes = self.arguments.iter().map(|&node| &self.nodes[node]);
        nodes.map(|node| (&*node.name, &self.entries[node.outputs.start]))
    }

    /// The next node.
    fn node(&self, json: &Json, outputs: Range<usize>) -> Result<Node> {
        let call = match at(json, "op", text)? {
            "null" => expect_count(1, outputs.len(), "entries").map(|()| None)?,
            "tvm_op" => Some(self.call(json, &self.entries[outputs.clone()])?),
            op => {
                return Err(error!(UnsupportedOp, "expected \"null\" or \"tvm_op\", found {op:?}"));
            }
        };
        Ok(Node { name: at(json, "name", text)?.into(), call, outputs })
    }

    fn call(&self, json: &Json, outputs: &[Entry]) -> Result<Call> {
        let attrs = json.get("attrs").unwrap_or(&json["attr"]);
        let inputs = each(json, "inputs", |input| self.entry(input))?;
        expect_count(at(attrs, "num_inputs", spelled)?, inputs.len(), "inputs")?;
        expect_count(at(attrs, "num_outputs", spelled)?, outputs.len(), "entries")?;
        let flatten =
            attrs.get("flatten_data").is_some() && at(attrs, "flatten_data", spelled)? != 0;
        let function = at(attrs, "func_name", text)?;
        let read = || inputs.iter().map(|&input| &self.entries[input]);
        if function == COPY {
            let sizes: Vec<_> = read().chain(outputs).map(|entry| entry.ty.size()).collect();
            let fits = inputs.len() == 1 && matches!(sizes[..], [from, to] if from == to);
            ensure!(
                fits,
                "expected an input and an output of one size for {COPY}, found {sizes:?}"
            );
        }
        for Entry { storage, ty } in outputs.iter().filter(|_| function == NOP) {
            let is_view =
                read().any(|from| from.storage == *storage && from.ty.size() >= ty.size());
            ensure!(
                is_view,
                "no input of {NOP} has the {ty:?} of its output, in storage {storage}"
            );
        }
        Ok(Call { function: function.into(), flatten, inputs })
    }

    /// The entry that `[node, output, version]` names, among the nodes so far.
    fn entry(&self, json: &Json) -> Result<usize> {
        let [node, output, ..] = list(json)? else { return Err(expected("[node, output]", json)) };
        let node = index(node, self.nodes.len()).map_err(|error| error.within("the node"))?;
        let outputs = &self.nodes[node].outputs;
        Ok(outputs.start + index(output, outputs.len()).map_err(|e| e.within("the output"))?)
    }

    fn argument(&self, json: &Json) -> Result<usize> {
        let node = index(json, self.nodes.len())?;
        ensure!(self.nodes[node].call.is_none(), "expected a null node, found the operator {node}");
        Ok(node)
    }
}

fn entries(attrs: &Json) -> Result<Vec<Entry>> {
    // Each attribute is a tag, and a list with an item for each entry.
    let column = |key| at(attrs, key, |tagged| list(&tagged[1]));
    let (types, shapes, ids) = (column("dltype")?, column("shape")?, column("storage_id")?);
    expect_count(types.len(), shapes.len(), "shapes")?;
    expect_count(types.len(), ids.len(), "storage ids")?;
    // Early versions write 0 for the only device.
    let is_cpu = |device: &&Json| **device == DlTensor::CPU || **device == 0;
    if attrs.get("device_index").is_some()
        && let Some(device) = column("device_index")?.iter().find(|device| !is_cpu(device))
    {
        return Err(error!(
            UnsupportedOp,
            "expected the device 1, which is the CPU, found {device}"
        ));
    }
    let entry = |number: usize| {
        let size = |size: &Json| size.as_i64().ok_or_else(|| expected("a size", size));
        let sizes = list(&shapes[number])?.iter().map(size).collect::<Result<_>>()?;
        let storage = index(&ids[number], ids.len()).map_err(|e| e.within("the storage id"))?;
        Ok(Entry { ty: EntryType::named(text(&types[number])?, sizes)?, storage })
    };
    let blame = |number, error: Error| error.within(format_args!("entry {number}"));
    (0..types.len()).map(|number| entry(number).map_err(|error| blame(number, error))).collect()
}

fn expected(what: impl Display, found: &Json) -> Error {
    match found {
        Json::Null => invalid!("expected {what}, found nothing"),
        _ => invalid!("expected {what}, found {:.80}", found.to_string()),
    }
}

fn expect_count(expected: usize, found: usize, what: &str) -> Result<()> {
    ensure!(expected == found, "expected {expected} {what}, found {found}");
    Ok(())
}

/// Reads one key of an object.
fn at<'a, T>(object: &'a Json, key: &str, read: impl FnOnce(&'a Json) -> Result<T>) -> Result<T> {
    read(&object[key]).map_err(|error| error.within(format_args!("{key:?}")))
}

/// Reads each item of the list at one key of an object.
fn each<T>(object: &Json, key: &str, read: impl Fn(&Json) -> Result<T>) -> Result<Vec<T>> {
    at(object, key, |items| list(items)?.iter().map(read).collect())
}

fn list(json: &Json) -> Result<&[Json]> {
    json.as_array().map(Vec::as_slice).ok_or_else(|| expected("a list", json))
}

fn text(json: &Json) -> Result<&str> {
    json.as_str().ok_or_else(|| expected("a string", json))
}

/// A number in a string, as a node's attributes have them.
fn spelled(json: &Json) -> Result<usize> {
    text(json)?.parse().map_err(|_| expected("a count", json))
}

fn index(json: &Json, len: usize) -> Result<usize> {
    let index = json.as_u64().map(|index| index as usize).filter(|&index| index < len);
    index.ok_or_else(|| expected(format_args!("an index below {len}"), json))
}
