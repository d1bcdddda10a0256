//! The `pipeline` map, which puts each value in a stage by its id.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use regex_lite::{Regex, RegexBuilder};
use serde::Deserialize;
use serde_json::Value;

use super::values::{Index, expected};
use crate::error::{Error, Result, ensure, invalid};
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

/// The stage of a `[processor, stage]`. All cores share one memory, so the processor is ignored.
#[derive(Deserialize)]
#[serde(try_from = "Value")]
struct Stage(Index);

impl TryFrom<Value> for Stage {
    type Error = serde_json::Error;

    fn try_from(value: Value) -> serde_json::Result<Self> {
        match value.as_array().map(Vec::as_slice) {
            Some([processor, stage]) => {
                Index::deserialize(processor).and(Index::deserialize(stage)).map(Self)
            }
            _ => Err(expected("[processor, stage]", &value)),
        }
    }
}

/// Rules in the order of their keys.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "BTreeMap<String, Stage>")]
pub(super) struct StageMap(Vec<Rule>);

impl TryFrom<BTreeMap<String, Stage>> for StageMap {
    type Error = Error;

    fn try_from(map: BTreeMap<String, Stage>) -> Result<Self> {
        let rule = |(key, Stage(stage)): (String, _)| {
            let pattern = RegexBuilder::new(&key).case_insensitive(true).build();
            let wrong = |cause| invalid!("\"{key}\": this is not a valid regex: {cause}");
            Ok(Rule { pattern: pattern.map_err(wrong)?, stage: stage.get() })
        };
        map.into_iter().map(rule).collect::<Result<_>>().map(Self)
    }
}

impl StageMap {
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
    ) -> Result<BTreeMap<Arc<str>, usize>> {
        let argument = |port: &graph::Port| (port.value, (0, port.name.clone()));
        let mut placed: HashMap<_, _> = graph.inputs().iter().map(argument).collect();
        let mut stages = BTreeMap::new();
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
