//! The walk along the *lines* of a scan, which both targets share. A line is one position of its other axes.

use crate::loops::{IntoVal, Val};
use crate::lower::Lowering;
use crate::reduce::{Fold, compensate};
use gatherfuse_ir::{Prim, Reduction, Scan, ValueId};

/// What a line carries from step to step.
#[derive(Clone, Copy)]
pub(crate) struct Carry<'b> {
    pub so_far: Val<'b>,
    /// The total of a float sum's earlier blocks, or where a search found its best.
    pub extra: Val<'b>,
}

/// Binds each line in turn, and replaces its carry by what the function makes of it.
pub(crate) type ForLines<'a, 'b> = dyn Fn(&dyn Fn(Carry<'b>) -> Carry<'b>) + 'a;

pub(crate) struct Walk<'a, 'b> {
    pub lowering: &'a Lowering<'b>,
    pub value: ValueId,
    pub scan: &'a Scan,
}

impl<'b> Walk<'_, 'b> {
    pub fn start(&self) -> Carry<'b> {
        let (b, reduction) = (self.lowering.b, self.scan.reduction);
        let so_far = reduction.start(b, self.lowering.prim_of(self.scan.term));
        Carry { so_far, extra: if reduction.is_search() { b.zero(Prim::I64) } else { so_far } }
    }

    /// Takes the line that is bound.
    pub fn one_line(&self) {
        let Carry { so_far, extra } = self.start();
        let [so_far, extra] = [so_far, extra].map(|start| self.lowering.b.cell(start));
        self.lines(&|update| {
            let next = update(Carry { so_far: so_far.get(), extra: extra.get() });
            so_far.set(next.so_far);
            extra.set(next.extra);
        });
    }

    /// Takes some lines side by side, whose carries are at their [start](Self::start).
    pub fn lines(&self, for_lines: &ForLines<'_, 'b>) {
        let (Walk { lowering, scan, .. }, b) = (self, self.lowering.b);
        let (axis, output) = (scan.axes[scan.dim], lowering.tensor(self.value));
        let length = lowering.extent(axis);
        let has_blocks = scan.reduction == Reduction::Sum && scan.factor.is_none() && output.dtype.is_float();
        let step = |count: Val<'b>| {
            let at = if scan.is_reversed { (length - 1) - count } else { count };
            lowering.bind(axis, at);
            for_lines(&|carry| {
                let next = self.advance(carry, at);
                let result = match scan.reduction.is_search() {
                    true => next.extra,
                    false if has_blocks => next.extra + next.so_far,
                    false => next.so_far,
                };
                b.store(output.dtype, output.element(&lowering.values(&scan.axes)), 0, result);
                next
            });
        };
        let end_block = || {
            for_lines(&|carry| {
                let (extra, so_far) = compensate(carry.extra, carry.so_far);
                Carry { so_far, extra }
            })
        };
        match has_blocks {
            true => {
                b.in_blocks(0.like(length)..length, Reduction::BLOCK, |range| b.for_block(range, 1, step), end_block)
            }
            false => b.repeat(length, step),
        }
    }

    fn advance(&self, Carry { so_far, extra }: Carry<'b>, at: Val<'b>) -> Carry<'b> {
        let Walk { lowering, scan, .. } = self;
        let so_far = scan.factor.map_or(so_far, |factor| lowering.value(factor) * so_far);
        // Of equal terms a search takes the first, which a reversed one meets last.
        let is_swapped = scan.is_reversed && scan.reduction.is_search();
        let (earlier, later) =
            if is_swapped { (lowering.value(scan.term), so_far) } else { (so_far, lowering.value(scan.term)) };
        let (so_far, later_wins) = scan.reduction.step(earlier, later);
        let place = |wins: Val<'b>| if is_swapped { wins.select(extra, at) } else { wins.select(at, extra) };
        Carry { so_far, extra: later_wins.map_or(extra, place) }
    }
}
