//! The launch that comes first: it runs the checks, and measures the paddings of the unfused mode.
//!
//! It reports through a few words: the number of the first check that failed (from 1) or else 0, that check's details
//! at its first offending point, and the paddings. A failure that has not been cleared is never overwritten.

use super::lower::Lowering;
use super::{Target, Unit};
use crate::loops::{Cell, Input, Kernel, Place, Val};
use gatherfuse_ir::passes::padding::Padding;
use gatherfuse_ir::{Check, DType, Prim, Scalar, SymbolId};

const GPU_THREADS: i64 = 256;

/// No axis is longer, so a check's number and a position along its first axis make one ordered key.
const POSITIONS: i64 = 1 << 48;

/// The layout and meaning of the words.
#[derive(Clone, Debug)]
pub struct Report {
    /// Each check, with the types of its details.
    checks: Vec<(Check, Vec<Prim>)>,
    paddings: Vec<Padding>,
}

impl Report {
    pub(super) fn new(Unit { graph, dtypes, .. }: &Unit, paddings: &[Padding]) -> Report {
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

    /// One task. On a GPU its threads share the first axis of each check, and the one with the first failure reports.
    pub(super) fn kernel(&self, unit: &Unit) -> Option<Kernel> {
        if self.checks.is_empty() && self.paddings.is_empty() {
            return None;
        }
        let (b, target) = (&unit.builder(), unit.target);
        let lowering = &Lowering::new(b, unit);
        let (thread, threads) = match target {
            Target::Cpu => (b.int(0), 1),
            Target::Cuda => (b.place(Place::Thread).cast(Prim::I64), GPU_THREADS),
        };
        let (status, key) = (b.input(Input::Status, Prim::I64), b.cell(b.int(i64::MAX)));
        let search = |(number, check)| search(lowering, check, number, key, thread, threads);
        let details: Vec<_> = (1..).zip(&self.checks).map(search).collect();

        let key = key.get();
        let is_first = b.cell(key.ne(i64::MAX));
        if target == Target::Cuda {
            let keys = b.shared(b.int(8 * threads));
            b.store(DType::I64, keys + b.place(Place::Thread) * 8, 0, key);
            b.barrier();
            b.when(is_first.get(), || {
                b.for_step(keys..keys + 8 * threads, 8, |at| {
                    is_first.update(|is| is & key.le(b.load(DType::I64, at, 0)))
                });
            });
        }
        b.when(is_first.get(), || {
            b.when(b.load(DType::I64, status, 0).eq(0), || {
                for (number, details) in (1..).zip(&details) {
                    b.when((key / POSITIONS).eq(number), || {
                        for (word, detail) in (1..).zip(details.iter().map(|detail| detail.get())) {
                            b.store(detail.ty().prim.dtype(), status, 8 * word, detail);
                        }
                    });
                }
                b.fence();
                b.store(DType::I64, status, 0, key / POSITIONS);
            });
        });
        for (word, padding) in (self.first_padding() as i64..).zip(&self.paddings) {
            let longest = lowering.value(padding.measure).max(0);
            b.when(thread.eq(0), || b.store(DType::I64, status, 8 * word, longest));
        }
        // It is the only block, so the assembler need not spill to make room for others.
        let registers = (target == Target::Cuda).then_some(255);
        Some(Kernel { registers, ..b.finish("preflight".into(), b.int(1), b.int(threads), b.int(0)) })
    }
}

/// Runs one thread's share of a check. Unless `key` holds an earlier failure, sets it and the cells that it returns.
fn search<'b>(
    lowering: &Lowering<'b>,
    (check, types): &(Check, Vec<Prim>),
    number: i64,
    key: Cell<'b>,
    thread: Val<'b>,
    threads: i64,
) -> Vec<Cell<'b>> {
    let b = lowering.b;
    b.note(format!("check {number}: {}", check.message));
    let details: Vec<_> = types.iter().map(|&prim| b.cell(b.zero(prim))).collect();
    let (first, inner) = check.domain.split_at(check.domain.len().min(1));
    b.for_step(thread..first.first().map_or(b.int(1), |&axis| lowering.extent(axis)), threads, |position| {
        first.iter().for_each(|&axis| lowering.bind(axis, position));
        lowering.for_axes(inner, &|| {
            b.when(!lowering.value(check.holds) & key.get().eq(i64::MAX), || {
                key.set(position + number * POSITIONS);
                details.iter().zip(lowering.values(&check.details)).for_each(|(cell, value)| cell.set(value));
            });
        });
    });
    details
}
