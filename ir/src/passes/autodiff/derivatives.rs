//! The signatures of a kernel's derivatives, and how each is made from the kernel by reverse steps alone.
//!
//! A backward is one step. It is linear in its incoming gradients, so a second step with respect to those transposes
//! it, which gives forward mode. Either can be differentiated again.
//!
//! ```text
//! out[k] = x[at[k]]     =>     for k: grad_x[at[k]] += grad[k]     =>     tangent[k] = tangent_x[at[k]]
//! ```

use std::collections::BTreeSet;
use std::sync::Arc;

use super::activity::Activity;
use super::{NoGradient, Policy, derive};
use crate::guards::Oracle;
use crate::passes::{choices, limits};
use crate::{Bound, Check, Definition, Element, Graph, Param, ParamKind, Signature, Value, ValueId, ValueKind};

/// Going through a `let`'s definition copies the sums within it, and each further order copies the copies. So a
/// derivative for any sizes that has more expressions than this scatters into its `let`s, if that is less code.
const MAX_EXPRESSIONS_THROUGH: usize = 10_000;

/// How a derivative is made, so that it can be made again for other sizes.
#[derive(Clone, Debug)]
pub struct Derivation {
    /// The kernel as written, and the parameters and outputs of every step, which so have the same ids each time.
    pub(super) source: Graph,
    pub(super) steps: Vec<Step>,
    /// Those of the source's checks that the last step makes.
    checks: Vec<Check>,
}

#[derive(Clone, Debug)]
pub(super) struct Step {
    /// Outputs of the step before, each with the parameter that carries its gradient.
    pub seeds: Vec<(ValueId, ValueId)>,
    /// The inputs whose gradients are the outputs of `signature`.
    pub wanted: Vec<ValueId>,
    pub signature: Signature,
}

/// The backward of `forward` with respect to the float inputs `wanted`, for any sizes.
///
/// If `forward` is itself a derivative, an input that no output varies with gets zeros.
pub fn differentiate(forward: &Graph, wanted: &[ValueId]) -> Result<Graph, NoGradient> {
    let mut derivation = Derivation::of(forward);
    derivation.push(forward, wanted);
    derivation.finish()
}

/// Forward mode: takes a tangent of each of `wanted`, then the parameters of `forward`, and gives the tangent of each
/// output whose gradient the backward takes.
pub fn tangent(forward: &Graph, wanted: &[ValueId]) -> Result<Graph, NoGradient> {
    let backward = differentiate(forward, wanted)?;
    let mut derivation = Derivation::of(&backward);
    let first = derivation.steps.last().expect("a backward has a step").clone();
    let mut interface = Interface::new(&mut derivation.source, forward, "tangent");

    let (mut signature, mut seeds) = (backward.signature.clone(), vec![]);
    signature.name = format!("{}_tangent", forward.signature.name);
    signature.doc = format!("The forward-mode derivative of `{}`.", forward.signature.name);
    signature.params.drain(..first.seeds.len());
    for (position, (&input, &gradient)) in wanted.iter().zip(&first.signature.outputs).enumerate() {
        let (incoming, param) = interface.param(input, "tangent", None);
        signature.params.insert(position, param);
        seeds.push((gradient, incoming));
    }
    signature.outputs = first.seeds.iter().map(|&(output, _)| interface.value(output)).collect();
    signature.differentiable =
        seeds.iter().map(|&(_, incoming)| incoming).chain(forward.signature.differentiable.clone()).collect();
    let wanted = first.seeds.iter().map(|&(_, incoming)| incoming).collect();
    derivation.steps.push(Step { seeds, wanted, signature });
    derivation.finish()
}

/// `graph`, or if it is a derivative, the one that is least work at a call's sizes. Its signature stays.
pub fn specialised(graph: &Graph, oracle: &mut Oracle) -> Graph {
    let Some(derivation) = graph.derivation.as_deref() else { return graph.clone() };
    let mut derivation = derivation.clone();
    choices::fix(&mut derivation.source, oracle);
    limits::bound_options(&mut derivation.source, oracle);
    let Ok(mut derived) = derive(&derivation, Policy::ByCost(oracle)) else { return graph.clone() };
    derived.checks = derivation.checks;
    // A call gives only the shape of a tensor that `graph` does not read.
    let given = graph.live();
    let is_given =
        |id: &ValueId| !derived.is_input(*id) || derived[*id].kind == ValueKind::Numbers || given.contains(id);
    if derived.live().iter().all(is_given) { derived } else { graph.clone() }
}

impl Derivation {
    fn of(graph: &Graph) -> Derivation {
        graph.derivation.as_deref().cloned().unwrap_or_else(|| Derivation {
            source: graph.clone(),
            steps: vec![],
            checks: vec![],
        })
    }

    /// Adds the step that gives the backward of `forward`, which the steps so far make.
    fn push(&mut self, forward: &Graph, wanted: &[ValueId]) {
        let (outputs, active) = (&forward.signature.outputs, Activity::of(forward, wanted.iter().copied()).values);
        let mut seeded = Vec::from_iter((0..outputs.len()).filter(|&position| active.contains(&outputs[position])));
        // So that every derivative has a tensor that tells where it runs.
        if seeded.is_empty() {
            seeded.extend(outputs.iter().position(|&output| forward[output].element.computed().is_float()));
        }

        let mut interface = Interface::new(&mut self.source, forward, "grad");
        let (mut signature, mut seeds) = (forward.signature.clone(), vec![]);
        signature.name += "_backward";
        signature.doc = format!("The backward of `{}`.", forward.signature.name);
        signature.params.iter_mut().for_each(|param| param.gradient_of = None);
        for (place, position) in seeded.into_iter().enumerate() {
            let (incoming, param) = interface.param(outputs[position], "gradient", Some(position));
            signature.params.insert(place, param);
            signature.differentiable.insert(place, incoming);
            seeds.push((outputs[position], incoming));
        }
        signature.outputs = wanted.iter().map(|&input| interface.value(input)).collect();
        for &input in wanted {
            if let Element::Param(param) = forward[input].element {
                signature.type_params[param].bound = Bound::Float;
            }
        }
        self.steps.push(Step { seeds, wanted: wanted.to_vec(), signature });
    }

    fn finish(mut self) -> Result<Graph, NoGradient> {
        let mut graph = match derive(&self, Policy::Through) {
            Err(NoGradient::TooLarge) => derive(&self, Policy::Scatter),
            Ok(through) if through.live_exprs().len() > MAX_EXPRESSIONS_THROUGH => {
                let both = [through].into_iter().chain(derive(&self, Policy::Scatter));
                Ok(both.min_by_key(|graph| graph.live_exprs().len()).expect("there is one"))
            }
            outcome => outcome,
        }?;
        keep_free_checks(&mut graph);
        self.checks = graph.checks.clone();
        let (step, live) = (self.steps.last().expect("there is a step"), graph.live());
        let is_incoming = |id: &ValueId| step.seeds.iter().any(|(_, incoming)| incoming == id);
        graph.signature.differentiable.retain(|id| is_incoming(id) || live.contains(id));
        graph.derivation = Some(Arc::new(self));
        Ok(graph)
    }
}

/// Makes the parameters and outputs of a derivative.
struct Interface<'a> {
    source: &'a mut Graph,
    prefix: &'static str,
    names: BTreeSet<String>,
}

impl<'a> Interface<'a> {
    fn new(source: &'a mut Graph, forward: &Graph, prefix: &'static str) -> Self {
        Interface { source, prefix, names: names_in(forward) }
    }

    /// A value with the shape and type of `of`. If it is an output, its step defines it.
    fn value(&mut self, of: ValueId) -> ValueId {
        let name = derivative_name(&mut self.names, self.prefix, &self.source[of].name);
        self.source.add(Value { name, definition: Definition::Input, ..self.source[of].clone() })
    }

    fn param(&mut self, of: ValueId, what: &str, gradient_of: Option<usize>) -> (ValueId, Param) {
        let id = self.value(of);
        let (name, doc) = (self.source[id].name.clone(), format!("The {what} of `{}`.", self.source[of].name));
        (id, Param { name, doc, kind: ParamKind::Tensor(id), gradient_of })
    }
}

pub(super) fn names_in(graph: &Graph) -> BTreeSet<String> {
    let params = graph.signature.params.iter().map(|param| param.name.clone());
    graph.live().into_iter().map(|id| graph[id].name.clone()).chain(params).collect()
}

/// A name such as `grad_x` that is not among those `taken`, and joins them.
pub(super) fn derivative_name(taken: &mut BTreeSet<String>, prefix: &str, of: &str) -> String {
    let mut name = if of == "out" { prefix.to_owned() } else { format!("{prefix}_{of}") };
    while !taken.insert(name.clone()) {
        name += "2";
    }
    name
}

/// Drops the checks that would make a derivative read an input that it does not otherwise need.
fn keep_free_checks(graph: &mut Graph) {
    let checks = std::mem::take(&mut graph.checks);
    let needed = graph.live();
    let is_free = |id: &ValueId| !graph.is_input(*id) || graph[*id].kind == ValueKind::Numbers || needed.contains(id);
    let kept = checks.into_iter().filter(|check| graph.needed_by(graph.values_read(check.roots())).iter().all(is_free));
    graph.checks = kept.collect();
}
