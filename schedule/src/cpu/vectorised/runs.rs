//! Reductions along rows, such as dot products: each lane has a row of its own, whose elements adjoin. A *run* of a
//! vector's worth of steps is loaded for each lane and transposed, so the steps are still taken in order.
//!
//! ```text
//! out[r] = sum(d => q[d] * k[f(r), d])     =>     for d by 4 { K = transpose(k[f(r..r + 4), d..d + 4]);  s += q[d] * K[0]; .. }
//! ```

use std::ops::Range;

use super::gather::Gather;
use super::reduce::Running;
use super::step::VectorStep;
use super::vectoriser::Vectoriser;
use super::widened::Widened;
use crate::loops::{LINE_BYTES, Val};
use crate::plan::adjoining_dim;
use crate::reduce::Fold;
use gatherfuse_ir::{ExprId, Op, Prim};

/// Each reduction takes its runs alone, and has a copy of its body for each step. Beside a longer one, loads cost little.
const MAX_OPERATIONS: usize = 24;
/// Further along a row, the processor's own prefetcher has taken over.
const MAX_PREFETCHED_BYTES: i64 = 512;

/// The rows of a smaller tensor arrive soon enough.
const CACHED_BYTES: i64 = 4 << 20;

/// Where a vector's lanes find their rows.
struct Rows<'b> {
    /// The bytes from the address of a [`Gather::row`].
    offsets: Vec<Val<'b>>,
    /// The mask of the lanes that have a row, unless all do.
    is_inside: Option<Val<'b>>,
}

impl<'b> Vectoriser<'_, 'b> {
    /// Takes the steps of `range` in runs, if the reductions read along rows. Gives the first step that is left.
    pub fn add_runs(&self, all: &[Running], axes: &[ExprId], range: &Range<Val<'b>>) -> Val<'b> {
        let (lowering, b, exprs, width) = (self.lowering, self.lowering.b, self.exprs, self.registers.width());
        let is_run = |id| self.is_run(id, axes);
        let bodies: Vec<_> = all.iter().map(|running| running.body).collect();
        let (runs, inner) = (self.find(&bodies, is_run), self.find(&bodies, |id| exprs.as_reduction(id).is_some()));
        let is_long = |&body: &ExprId| self.pending(body).len() > MAX_OPERATIONS;
        if runs.is_empty() || !inner.is_empty() || bodies.iter().any(is_long) {
            return range.start;
        }
        let bind = |at| axes.iter().for_each(|&axis| lowering.bind_as_defined(axis, at));
        bind(range.start);
        let adjoin = b.all(runs.iter().map(|&id| {
            let gather = Gather::new(self, id);
            gather.row().1 & gather.tensor.strides[exprs[id].args.len() - 1].eq(gather.tensor.dtype.bytes() as i64)
        }));
        let end = adjoin.select(range.start + (range.end - range.start) / width * width, range.start);
        let add = |current: &VectorStep<'_, 'b>, running: &Running| {
            let runs = self.find(&[running.body], is_run);
            let rows = Vec::from_iter(runs.iter().map(|&id| current.rows(id)));
            bind(range.start);
            runs.iter().for_each(|&id| current.prefetch_rows(id, end - range.start));
            let is_in_register = running.search.is_none() && running.so_far.prim == self.registers.prim;
            let so_far = is_in_register.then(|| b.cell(current.load_vector(running.so_far, self.registers.floats())));
            b.for_step(range.start..end, width, |first| {
                bind(first);
                let loaded = Vec::from_iter(runs.iter().zip(&rows).map(|(&id, rows)| current.run(id, rows)));
                for step in 0..width {
                    bind(first + step);
                    current.apart(|| {
                        for (&id, run) in runs.iter().zip(&loaded) {
                            current.provide(id, Widened::Varying(run[step as usize]));
                        }
                        match so_far {
                            Some(cell) => {
                                cell.update(|sum| running.reduction.step(sum, current.vector(running.body)).0)
                            }
                            None => self.add(current, running, first + step - range.start),
                        }
                    });
                }
            });
            so_far.inspect(|cell| current.save_vector(running.so_far, cell.get()));
        };
        b.when(range.start.lt(end), || {
            self.for_vectors(|current| all.iter().for_each(|running| add(current, running)))
        });
        end
    }

    /// Whether `id` is a read whose last index is one of `axes`, which move no other.
    fn is_run(&self, id: ExprId, axes: &[ExprId]) -> bool {
        let (lowering, exprs) = (self.lowering, self.exprs);
        let (Op::Read(value), Some((last, others))) = (exprs[id].op, exprs[id].args.split_last()) else {
            return false;
        };
        (self.offsets_of(id).is_some() || adjoining_dim(exprs, id, self.lane).is_some())
            && Prim::loaded_from(lowering.dtype(value)) == self.registers.prim
            && lowering.prim_of(id) == self.registers.prim
            && axes.contains(last)
            && !lowering.is_list(value)
            && exprs.is_within(*last, lowering.graph[value].shape[others.len()])
            && !others.iter().any(|&index| axes.iter().any(|&axis| exprs.depends_on(index, axis)))
    }
}

impl<'b> VectorStep<'_, 'b> {
    fn rows(&self, id: ExprId) -> Rows<'b> {
        let registers = self.registers;
        if let Some(offsets) = self.vectoriser.offsets_of(id) {
            let (bytes, is_inside) = (self.load(offsets.bytes), registers.vector(&self.load(offsets.is_inside)));
            let offsets = (0..registers.width()).map(|lane| registers.lane(&bytes, lane)).collect();
            return Rows { offsets, is_inside: Some(is_inside) };
        }
        let row = self.row(id).expect("a run has offsets or a row");
        let (is_inside, offsets): (Vec<_>, _) = (0..registers.width())
            .map(|lane| {
                let at = self.position(lane) + row.shift;
                let is_inside = registers.b.boolean(row.is_always_covered) | at.within(0, row.size);
                (is_inside, is_inside.select(at * row.stride(), 0))
            })
            .unzip();
        Rows { offsets, is_inside: (!row.is_always_covered).then(|| registers.vector(&Widened::Scalarised(is_inside))) }
    }

    /// Asks for so many `steps` of the next vector's rows, if data places those.
    fn prefetch_rows(&self, id: ExprId, steps: Val<'b>) {
        let (vectoriser, b, width) = (self.vectoriser, self.lowering.b, self.registers.width());
        let is_placed = || !self.lowering.graph.values_read(vectoriser.exprs[id].args.clone()).is_empty();
        let Some(offsets) = vectoriser.offsets_of(id).filter(|_| is_placed()) else { return };
        let gather = Gather::new(vectoriser, id);
        let bytes = (steps * gather.tensor.dtype.bytes() as i64).min(MAX_PREFETCHED_BYTES);
        let is_large = b.product(gather.tensor.sizes.clone()).gt(CACHED_BYTES / gather.tensor.dtype.bytes() as i64);
        b.when((self.first + width).lt(is_large.select(vectoriser.tile.end, 0)), || {
            let offsets =
                Vec::from_iter((0..width).map(|lane| vectoriser.element(offsets.bytes, self.first, width + lane)));
            let start = gather.adjoining_row();
            let ask = |line: Val<'b>| offsets.iter().for_each(|&offset| b.prefetch(line + offset));
            b.for_brief(b.int(LINE_BYTES), ask, || start..start + bytes);
        });
    }

    /// The read `id` at the steps of the run that starts at the current position.
    fn run(&self, id: ExprId, rows: &Rows<'b>) -> Vec<Val<'b>> {
        let (registers, gather) = (self.registers, Gather::new(self.vectoriser, id));
        let (start, dtype) = (gather.adjoining_row(), gather.tensor.dtype);
        let loads =
            rows.offsets.iter().map(|&offset| registers.b.load_as(registers.floats(), dtype, start + offset, 0));
        let steps = Val::transposed(loads.collect()).into_iter();
        steps.map(|step| rows.is_inside.map_or(step, |is_inside| step.masked(is_inside))).collect()
    }
}
