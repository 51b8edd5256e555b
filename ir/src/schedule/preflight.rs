//! The launch that comes first: it runs the checks, and measures the paddings of the unfused mode.
//!
//! It reports through a few words: the number of the first check that failed (from 1) or else 0, that check's details
//! at its first offending point, and the paddings.

use super::lower::Lowering;
use crate::loops::{Builder, Input, Kernel};
use crate::passes::padding::Padding;
use crate::{Check, DType, Graph, Prim, Scalar, SymbolId};

/// The layout and meaning of the words.
#[derive(Debug)]
pub struct Report {
    /// Each check, with the types of its details.
    checks: Vec<(Check, Vec<Prim>)>,
    paddings: Vec<Padding>,
}

impl Report {
    pub(super) fn new(graph: &Graph, dtypes: &[DType], paddings: &[Padding]) -> Report {
        let types = |check: &Check| check.details.iter().map(|&id| graph.exprs[id].ty.resolve(dtypes)).collect();
        Report {
            checks: graph.checks.iter().map(|check| (check.clone(), types(check))).collect(),
            paddings: paddings.to_vec(),
        }
    }

    fn first_padding(&self) -> usize {
        1 + self.checks.iter().map(|(_, details)| details.len()).max().unwrap_or(0)
    }

    /// How many words there are. They must start as zeros.
    pub fn words(&self) -> usize {
        self.first_padding() + self.paddings.len()
    }

    /// The message of the check that failed, if one did.
    pub fn failure(&self, words: &[u64]) -> Option<String> {
        let (check, types) = &self.checks[(words[0] as usize).checked_sub(1)?];
        let details: Vec<_> =
            types.iter().zip(&words[1..]).map(|(&prim, &bits)| Scalar::from_bits(prim, bits)).collect();
        Some(check.describe(&details))
    }

    pub fn paddings(&self, words: &[u64]) -> impl Iterator<Item = (SymbolId, i64)> {
        self.paddings.iter().zip(&words[self.first_padding()..]).map(|(padding, &size)| (padding.symbol, size as i64))
    }

    pub(super) fn kernel(&self, graph: &Graph, dtypes: &[DType]) -> Option<Kernel> {
        if self.checks.is_empty() && self.paddings.is_empty() {
            return None;
        }
        let b = &Builder::new();
        let lowering = Lowering::new(b, graph, dtypes);
        let (status, passed) = (b.input(Input::Status, Prim::I64), b.cell(b.boolean(true)));
        for (number, (check, _)) in (1..).zip(&self.checks) {
            b.note(format!("check {number}: {}", check.message));
            b.when(passed.get(), || {
                lowering.for_axes(&check.domain, &|| {
                    b.when(!lowering.value(check.holds) & passed.get(), || {
                        passed.set(b.boolean(false));
                        b.store(DType::I64, status, 0, b.int(number));
                        for (word, detail) in (1..).zip(lowering.values(&check.details)) {
                            b.store(detail.ty().prim.dtype(), status, 8 * word, detail);
                        }
                    });
                });
            });
        }
        for (word, padding) in (self.first_padding() as i64..).zip(&self.paddings) {
            b.store(DType::I64, status, 8 * word, lowering.value(padding.measure).max(0));
        }
        Some(b.finish("preflight".into(), b.int(1), b.int(1), b.int(0)))
    }
}
