//! A Graphviz file and a listing of the graph after each pass.
//!
//! File names are made of numbers and the names of passes, never of a model's text.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use super::file::{self, claims};
use crate::error::{Result, error};
use crate::graph::{Contents, Graph, Node, Op, Port, Value};
use crate::passes::Observer;

/// Attributes and names may be of any length, and a line shows their start.
const MAX_CHARS: usize = 200;

/// Writes the dumps of one compilation into a folder.
#[derive(Debug)]
pub struct Dumps {
    folder: PathBuf,
    /// Tells the files of this compilation from those of the others in the process.
    number: usize,
}

impl Dumps {
    /// Makes the folder, if there is none.
    pub fn new(folder: &Path) -> Result<Self> {
        static COMPILATIONS: AtomicUsize = AtomicUsize::new(0);
        fs::create_dir_all(folder)
            .map_err(|cause| error!(Failure, "{} cannot be made: {cause}", folder.display()))?;
        Ok(Self { folder: folder.into(), number: COMPILATIONS.fetch_add(1, Ordering::Relaxed) })
    }
}

impl Observer for Dumps {
    fn passed(&self, index: usize, pass: &str, graph: &Graph) -> Result<()> {
        let (mut listing, mut dot) = (String::new(), String::new());
        list(graph, "", &mut listing);
        draw(graph, "v", &mut dot);
        let dot = format!(
            "digraph {} {{\nnode [shape=box, fontname=\"sans-serif\"];\n{dot}}}\n",
            quoted([pass])
        );
        [("txt", listing), ("dot", dot)].iter().try_for_each(|(extension, text)| {
            let path = self.folder.join(format!("{}-{index:02}-{pass}.{extension}", self.number));
            claims::write(&path, "the dump")?;
            file::replace(&path, [text.as_bytes()])
        })
    }
}

/// A primitive with its attributes, on one line.
fn describe(op: &Op) -> String {
    let text = format!("{op:?}");
    let start = text.chars().take(MAX_CHARS).map(|c| if c.is_control() { ' ' } else { c });
    start.chain(text.chars().nth(MAX_CHARS).map(|_| '…')).collect()
}

/// A value's type, and what kind of constant it is.
fn kind(graph: &Graph, value: Value) -> String {
    let prefix = match graph[value].contents {
        Contents::Packed(_) => "packed ",
        _ if graph[value].is_constant() => "constant ",
        _ => "",
    };
    format!("{prefix}{}", graph[value].ty)
}

fn list(graph: &Graph, indent: &str, out: &mut String) {
    let typed = |&value: &Value| format!("%{}: {}", value.index(), kind(graph, value));
    let all = |values: &[Value]| values.iter().map(typed).collect::<Vec<_>>().join(", ");
    for Port { name, value } in graph.inputs() {
        let _ = writeln!(out, "{indent}input {name:?} {}", typed(value));
    }
    for Node { op, inputs, outputs, source } in
        graph.needed_nodes(&graph.output_values(), |_| false)
    {
        let (results, operands) = (all(outputs), all(inputs));
        let _ = writeln!(out, "{indent}{results} = {} ({operands}) from {source:?}", describe(op));
        op.subgraphs().iter().for_each(|inner| list(inner, &format!("{indent}    "), out));
    }
    for Port { name, value } in graph.outputs() {
        let _ = writeln!(out, "{indent}output {name:?} {}", typed(value));
    }
}

/// Each box is named by `scope` and the first value that it gives. A constant is a line in the box
/// of its reader.
fn draw(graph: &Graph, scope: &str, out: &mut String) {
    let giver = |value: Value| {
        format!("{scope}{}", graph.producer(value).map_or(value, |node| node.outputs[0]).index())
    };
    let add =
        |out: &mut String, name: &str, shape: &str, mut lines: Vec<String>, reads: &[Value]| {
            for &value in reads {
                if graph[value].is_constant() {
                    lines.push(kind(graph, value));
                } else {
                    let _ = writeln!(
                        out,
                        "{} -> {name} [label={}];",
                        giver(value),
                        quoted([kind(graph, value)])
                    );
                }
            }
            let _ = writeln!(out, "{name} [shape={shape}, label={}];", quoted(lines));
        };
    for Port { name, value } in graph.inputs() {
        add(out, &giver(*value), "oval", vec![format!("input {name}")], &[]);
    }
    for Node { op, inputs, outputs, source } in
        graph.needed_nodes(&graph.output_values(), |_| false)
    {
        let name = giver(outputs[0]);
        add(out, &name, "box", vec![source.to_string(), op.name().into()], inputs);
        for (index, inner) in op.subgraphs().iter().enumerate() {
            let label = quoted([format!("graph {index} of {source}")]);
            let _ = writeln!(out, "subgraph cluster_{name}_{index} {{\nlabel={label};");
            draw(inner, &format!("{name}_{index}_"), out);
            out.push_str("}\n");
        }
    }
    for (index, Port { name, value }) in graph.outputs().iter().enumerate() {
        add(out, &format!("{scope}out{index}"), "oval", vec![format!("output {name}")], &[*value]);
    }
}

/// Lines as one string of the DOT language, which shows each character as it is.
fn quoted(lines: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let escape = |character: char| match character {
        '"' | '\\' => format!("\\{character}"),
        // Graphviz expands the entities of HTML even in plain labels.
        '&' => "&amp;".into(),
        _ if character.is_control() => format!("\\{}", character.escape_default()),
        _ => character.into(),
    };
    // Graphviz refuses a string of more than 16 KB.
    let line = |line: &str| line.chars().take(MAX_CHARS).map(escape).collect::<String>();
    let lines: Vec<_> = lines.into_iter().map(|text| line(text.as_ref())).collect();
    format!("\"{}\"", lines.join("\\n\" + \""))
}
