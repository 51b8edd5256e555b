//! The launch that comes first: it runs the checks, and measures the paddings of the unfused mode.
//!
//! It reports through a few words: the number of the first check that failed (from 1) or else 0, that check's details
//! at its first offending point, and the paddings. A failure that has not been cleared is never overwritten.

use super::lower::Lowering;
use super::{Target, Unit};
use crate::divide::digits;
use crate::gpu::warp::Block;
use crate::loops::{Builder, Cell, Input, Kernel, Place, Val};
use gatherfuse_ir::passes::padding::Padding;
use gatherfuse_ir::{Check, DType, ExprId, Prim, Scalar, SymbolId};

/// On a GPU, a thread takes so many points, unless that would make more blocks than a large one runs at once.
const GPU_STEPS: i64 = 4;
const GPU_THREADS: i64 = 256;
const GPU_BLOCKS: i64 = 256;

/// No tensor has more elements, so a check's number and the position of a point make one ordered key.
const POSITIONS: i64 = 1 << 48;
const NO_FAILURE: i64 = i64::MAX;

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

    /// On a CPU it is one task. On a GPU, blocks and their threads share the points of each check, and the thread that has
    /// the first failure reports it.
    pub(super) fn kernel(&self, unit: &Unit) -> Option<Kernel> {
        if self.checks.is_empty() && self.paddings.is_empty() {
            return None;
        }
        let (b, is_on_gpu) = (&unit.builder(), unit.target == Target::Cuda);
        let lowering = &Lowering::new(b, unit);
        let searches = Vec::from_iter((1..).zip(&self.checks).map(|(number, (check, types))| {
            Search::new(lowering, check, number, types.iter().map(|&prim| b.cell(b.zero(prim))).collect(), is_on_gpu)
        }));
        let (status, key) = (b.input(Input::Status, Prim::I64), b.cell(b.int(NO_FAILURE)));
        let (blocks, is_first) = if is_on_gpu {
            search_in_blocks(b, &searches, key)
        } else {
            searches.iter().for_each(|search| search.run((b.int(0), b.int(1)), b.int(NO_FAILURE), key));
            (b.int(1), key.get().ne(NO_FAILURE))
        };
        b.when(is_first, || {
            b.when(b.load(DType::I64, status, 0).eq(0), || {
                let number = key.get() / POSITIONS;
                for search in &searches {
                    b.when(number.eq(search.number), || {
                        for (word, detail) in (1..).zip(search.details.iter().map(|detail| detail.get())) {
                            b.store(detail.ty().prim.dtype(), status, 8 * word, detail);
                        }
                    });
                }
                b.fence();
                b.store(DType::I64, status, 0, number);
            });
        });
        let measures =
            if is_on_gpu { b.place(Place::Task).eq(0) & b.place(Place::Thread).eq(0) } else { b.boolean(true) };
        for (word, padding) in (self.first_padding() as i64..).zip(&self.paddings) {
            b.when_unhoisted(measures, || {
                b.store(DType::I64, status, 8 * word, lowering.value(padding.measure).max(0))
            });
        }
        let tasks = self.is_settled(lowering).select(b.int(0), blocks);
        let kernel = b.finish("preflight".into(), tasks, b.int(if is_on_gpu { GPU_THREADS } else { 1 }), b.int(0));
        // Its blocks are few, so the assembler need not spill to make room for others.
        Some(Kernel { registers: is_on_gpu.then_some(255), ..kernel })
    }

    /// Whether the host sees that every check holds, and there is nothing to measure.
    fn is_settled<'b>(&self, lowering: &Lowering<'b>) -> Val<'b> {
        let (b, exprs) = (lowering.b, &lowering.graph.exprs);
        let holds = self.checks.iter().map(|(check, _)| match exprs.is_uniform(check.holds) {
            true => lowering.value(check.holds),
            false => b.boolean(false),
        });
        b.all(holds) & b.boolean(self.paddings.is_empty())
    }
}

/// Gives the number of blocks, and whether this thread has the first failure of all.
///
/// Blocks cannot tell each other. So one that finds a failure in its own share then searches all the points before that.
fn search_in_blocks<'b>(b: &'b Builder, searches: &[Search<'_, 'b>], key: Cell<'b>) -> (Val<'b>, Val<'b>) {
    let points = searches.iter().map(Search::points).filter(|&points| b.is_on_host(points)).fold(b.int(1), Val::max);
    let blocks = points.div_ceil(GPU_THREADS * GPU_STEPS).min(GPU_BLOCKS);
    let (block, keys, thread) = (Block::new(b, GPU_THREADS), b.shared(b.int(8 * GPU_THREADS)), b.place(Place::Thread));
    let (least, is_first) = (b.cell(b.int(NO_FAILURE)), b.cell(b.boolean(false)));
    b.repeat(blocks.min(2), |round| {
        let (is_own_share, bound) = (round.eq(0), least.get());
        let first = is_own_share.select(b.place(Place::Task) * GPU_THREADS, 0) + thread.cast(Prim::I64);
        let step = is_own_share.select(blocks * GPU_THREADS, GPU_THREADS);
        b.when_unhoisted(is_own_share | bound.ne(NO_FAILURE), || {
            searches.iter().for_each(|search| search.run((first, step), bound, key))
        });
        b.store(DType::I64, keys + thread * 8, 0, key.get());
        b.when(block.warps_with(key.get().lt(bound)).ne(0), || {
            b.for_step(keys..keys + 8 * GPU_THREADS, 8, |at| least.update(|it| it.min(b.load(DType::I64, at, 0))));
            is_first.set(is_own_share & key.get().eq(least.get()));
            b.barrier();
        });
    });
    (blocks, is_first.get())
}

/// The search for the first point at which one check fails.
struct Search<'a, 'b> {
    lowering: &'a Lowering<'b>,
    check: &'a Check,
    number: i64,
    /// The first axes, whose points threads share, and the others.
    outer: &'a [ExprId],
    inner: &'a [ExprId],
    details: Vec<Cell<'b>>,
}

impl<'a, 'b> Search<'a, 'b> {
    fn new(lowering: &'a Lowering<'b>, check: &'a Check, number: i64, details: Vec<Cell<'b>>, is_shared: bool) -> Self {
        let exprs = &lowering.graph.exprs;
        let even = check.domain.iter().take_while(|&&axis| is_shared && exprs.is_uniform(exprs.extent(axis))).count();
        let (outer, inner) = check.domain.split_at(even.max(1).min(check.domain.len()));
        Search { lowering, check, number, outer, inner, details }
    }

    fn sizes(&self) -> Vec<Val<'b>> {
        self.outer.iter().map(|&axis| self.lowering.extent(axis)).collect()
    }

    fn points(&self) -> Val<'b> {
        let (b, mut sizes) = (self.lowering.b, self.sizes().into_iter());
        let first = sizes.next().unwrap_or(b.int(1));
        sizes.fold(first, |points, size| points.min(b.int(POSITIONS) / size.max(1)) * size)
    }

    /// Tries the positions from `first` on, `step` apart. A failure that comes before `bound` and before `key` sets that,
    /// and the details.
    fn run(&self, (first, step): (Val<'b>, Val<'b>), bound: Val<'b>, key: Cell<'b>) {
        let (Search { lowering, check, .. }, b) = (self, self.lowering.b);
        b.note(format!("check {}: {}", self.number, check.message));
        b.for_step(first..self.points().min(bound - self.number * POSITIONS), step, |position| {
            let (point, own) = (digits(b, position, &self.sizes()), position + self.number * POSITIONS);
            self.outer.iter().zip(point).for_each(|(&axis, at)| lowering.bind(axis, at));
            lowering.for_axes(self.inner, &|| {
                b.when(!lowering.value(check.holds) & own.lt(key.get()), || {
                    key.set(own);
                    self.details.iter().zip(lowering.values(&check.details)).for_each(|(cell, value)| cell.set(value));
                });
            });
        });
    }
}
