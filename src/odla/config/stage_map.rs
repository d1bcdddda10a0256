//! The `pipeline` map, which puts each value in a stage by its id.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use regex_lite::{Regex, RegexBuilder};
use serde_json::Value;

use super::keys::{count, expected};
use crate::error::{Result, ensure, invalid};
use crate::graph::{self, Graph};

/// The key for the ids that no other matches.
const DEFAULT: &str = "^__all_unmatched__$";

#[derive(Clone, Debug)]
struct Rule {
    pattern: Regex,
    stage: usize,
}

impl PartialEq for Rule {
    fn eq(&self, other: &Self) -> bool {
        (self.pattern.as_str(), self.stage) == (other.pattern.as_str(), other.stage)
    }
}

impl Eq for Rule {}

impl Rule {
    fn read(key: &str, value: &Value) -> Result<Self> {
        let pattern = RegexBuilder::new(key).case_insensitive(true).build();
        let pattern = pattern.map_err(|cause| invalid!("this is not a valid regex: {cause}"))?;
        let Some([processor, stage]) = value.as_array().map(Vec::as_slice) else {
            return Err(expected("[processor, stage]", value));
        };
        // Every core shares one memory, so the stage alone says where a value is computed.
        let number = |value| count(value, 0..=i32::MAX as usize);
        number(processor).and(number(stage)).map(|stage| Self { pattern, stage })
    }
}

/// Rules in the order of their keys.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct StageMap(Vec<Rule>);

impl StageMap {
    pub fn read(value: &Value) -> Result<Self> {
        let entries = value.as_object().ok_or_else(|| expected("an object", value))?;
        let sorted: BTreeMap<_, _> = entries.iter().collect();
        let rule = |(key, value): (&String, _)| {
            Rule::read(key, value).map_err(|error| error.within(format_args!("\"{key}\"")))
        };
        sorted.into_iter().map(rule).collect::<Result<_>>().map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn rule_for(&self, id: &str) -> Option<&Rule> {
        let default = || self.0.iter().find(|r| r.pattern.as_str().eq_ignore_ascii_case(DEFAULT));
        self.0.iter().find(|rule| rule.pattern.is_match(id)).or_else(default)
    }

    /// The stage of each id that is computed from the arguments. A stage that is `hinted` counts
    /// before a rule, and an id with neither follows its operands. No value may be in an earlier
    /// stage than one that it reads.
    pub fn assign(
        &self,
        graph: &Graph,
        hinted: &HashMap<&str, usize>,
    ) -> Result<HashMap<Arc<str>, usize>> {
        let argument = |port: &graph::Port| (port.value, (0, port.name.clone()));
        let mut placed: HashMap<_, _> = graph.inputs().iter().map(argument).collect();
        let mut stages = HashMap::new();
        for node in graph.needed_nodes(&graph.output_values(), |_| false) {
            let operands = node.inputs.iter().filter_map(|operand| placed.get(operand));
            let Some((mut stage, operand)) = operands.max().cloned() else { continue };
            let id = &node.source;
            let by_hint = hinted.get(&**id).map(|&own| ("its hint".into(), own));
            let by_rule =
                || self.rule_for(id).map(|rule| (format!("\"{}\"", rule.pattern), rule.stage));
            if let Some((cause, own)) = by_hint.or_else(by_rule) {
                ensure!(
                    own >= stage,
                    "the stages run backwards: {cause} puts {id:?} in stage {own}, but it \
                     reads {operand:?} of stage {stage}"
                );
                stage = own;
            }
            placed.extend(node.outputs.iter().map(|&value| (value, (stage, id.clone()))));
            stages.insert(id.clone(), stage);
        }
        Ok(stages)
    }
}
