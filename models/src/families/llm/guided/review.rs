//! Decides what becomes of each call of a reply whose arguments are grounded.

use antiphon_actors::thinker::{Tool, ToolCallDelta};
use serde_json::Value;

use super::call::OpenCall;
use crate::registry::families::llm::grounding::{self, Evidence, Review, intent};
use crate::registry::families::llm::python_json::dumps;

/// It leaves only a required choice to be implied, by a model that is all but certain of it.
const DOUBTED_CALL_WEIGHT: f32 = 0.505;

pub enum Verdict {
    Undecided,
    Send(Vec<ToolCallDelta>),
    /// The call is wanted, and the user must first be asked for this value.
    Ask(String),
    /// The call is wanted, and this tool must first give a value for it.
    LookUp(String),
    Drop,
}

/// Whose idea a call was.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Initiative {
    Model,
    /// The request's `tool_choice`. Such a call is always sent.
    Client,
    /// The model began to answer in words, where the user seemed to want a call.
    Server,
}

pub struct CallReviewer {
    evidence: Evidence,
    tools: Vec<Tool>,
    /// The calls that this reply has made.
    made: Vec<(String, Value)>,
    /// Whether the open call is in place of one that needs its result.
    is_lookup: bool,
}

impl CallReviewer {
    pub fn new(evidence: Evidence, tools: &[Tool]) -> Self {
        Self { evidence, tools: tools.to_vec(), made: Vec::new(), is_lookup: false }
    }

    pub fn suggests_call(&self, is_lenient: bool) -> bool {
        intent::suggests_call(&self.evidence, &self.tools, is_lenient)
    }

    /// Whether a call to `tool` is wrong whatever its arguments.
    fn is_unwanted(&self, tool: &Tool, initiative: Initiative) -> bool {
        let evidence = &self.evidence;
        let is_unfounded = initiative == Initiative::Server && !intent::is_founded(evidence, tool);
        is_unfounded || intent::is_premature(evidence, tool) || intent::only_asks_about(evidence, tool)
    }

    /// It is asked after every token, so that no time goes on a call that is already lost. `fits` checks a name and
    /// its arguments against the grammar.
    pub fn review(
        &mut self,
        call: &OpenCall,
        initiative: Initiative,
        fits: impl Fn(&str, &str) -> bool,
    ) -> Verdict {
        let Some(tool) = self.tools.iter().find(|tool| Some(&tool.name) == call.name.as_ref()) else {
            return Verdict::Undecided;
        };
        let may_drop = initiative != Initiative::Client;
        if may_drop && call.arguments.len() <= 2 && self.is_unwanted(tool, initiative) {
            return Verdict::Drop;
        }
        let Some(written) = call.finished_properties() else {
            return if call.is_closed { Verdict::Send(call.deltas.clone()) } else { Verdict::Undecided };
        };
        // A value can be implied only as far as the model believed in the call itself.
        let doubted = initiative == Initiative::Server || may_drop && call.log_probability.exp() < 0.5;
        let weight = if doubted { DOUBTED_CALL_WEIGHT } else { 1.0 };
        let probabilities: Vec<_> =
            call.probabilities().iter().map(|probability| weight * probability).collect();
        let Review { arguments, missing } =
            grounding::review(&self.evidence, &self.tools, tool, &written, &probabilities);
        match missing.into_iter().next().filter(|_| may_drop) {
            Some(name) => {
                let lookup = grounding::lookup_for(&self.evidence, &self.tools, tool, &name)
                    .filter(|_| !self.is_lookup);
                let is_wanted = initiative == Initiative::Model
                    && (self.is_lookup || intent::is_on_topic(&self.evidence, tool));
                self.is_lookup = lookup.is_some();
                return match lookup {
                    Some(lookup) => Verdict::LookUp(lookup.name.clone()),
                    None if is_wanted => Verdict::Ask(name),
                    None => Verdict::Drop,
                };
            }
            None if !call.is_closed => return Verdict::Undecided,
            None => {}
        }
        let made = (tool.name.clone(), arguments);
        if may_drop && (self.made.contains(&made) || grounding::is_repeat(&self.evidence, &made.0, &made.1)) {
            return Verdict::Drop;
        }
        // A schema may demand more than grounding knows of, as `minItems` does.
        let corrected =
            (made.1 != written).then(|| dumps(&made.1, None)).filter(|text| fits(&tool.name, text));
        self.made.push(made);
        Verdict::Send(corrected.map_or_else(
            || call.deltas.clone(),
            |text| {
                vec![
                    ToolCallDelta::Opened { name: tool.name.clone(), id: None },
                    ToolCallDelta::Arguments(text),
                    ToolCallDelta::Closed,
                ]
            },
        ))
    }
}
