//! Has a forward keep what is small and costly to find again: the results of its [searches](super::searches), and its
//! [statistics](super::statistics).

use super::derivatives::differentiate;
use super::searches::keep_searches;
use super::statistics::keep_statistics;
use crate::passes::inline::Inliner;
use crate::{Check, Definition, Graph, Param, ParamKind, ValueId};

pub struct Keeping {
    /// Gives the kernel's outputs, and then what is kept.
    pub forward: Graph,
    /// Takes the kernel's parameters, and then what is kept. It is never run: its derivatives are the kernel's.
    pub resumed: Graph,
}

/// An input of the resumed graph, and how the forward computes it.
pub(super) struct Kept {
    pub id: ValueId,
    pub definition: Definition,
    pub check: Option<Check>,
}

/// Nothing, if the backward of `source` needs nothing that can be kept.
pub fn keep(source: &Graph) -> Option<Keeping> {
    let wanted = &source.signature.differentiable;
    if wanted.is_empty() || source.derivation.is_some() {
        return None;
    }
    let mut source = source.clone();
    let statistics = keep_statistics(&mut source);
    let (mut resumed, mut kept) = keep_searches(source.clone());
    kept.extend(statistics);
    if kept.is_empty() {
        return None;
    }

    let mut forward = resumed.clone();
    forward.recalled.clear();
    let mut inliner = Inliner::default();
    for id in source.live() {
        forward.redefine(id, source[id].shape.clone(), source[id].definition.clone());
        inliner.keep(id);
    }
    // An output cannot be read, so a search within another's winner repeats the outer one, and shares its loop.
    for Kept { id, definition, .. } in &kept {
        let definition = definition.map(|part| inliner.expr(&mut forward, part));
        forward.redefine(*id, forward[*id].shape.clone(), definition);
    }
    let needed = differentiate(&resumed, wanted).ok()?.live();
    resumed.recalled.retain(|_, input| needed.contains(input));
    for Kept { id, check, .. } in kept.into_iter().filter(|kept| needed.contains(&kept.id)) {
        let (name, doc) = (resumed[id].name.clone(), "What the forward kept.".into());
        resumed.signature.params.push(Param { name, doc, kind: ParamKind::Tensor(id), gradient_of: None });
        forward.signature.outputs.push(id);
        forward.checks.extend(check);
    }
    (forward.signature.outputs != source.signature.outputs).then_some(Keeping { forward, resumed })
}
