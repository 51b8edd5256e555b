//! Hands a tile's sum of weighted rows to a routine, where the rows are shifted or may be out of range, as in a stencil.
//! Each step is placed and tested once for the tile, in a table.
//!
//! ```text
//! sum(j => w[j] * x[y, lane + j])     =>     for j { T[j] = (&x[y, j], the lanes in range, w[j]) };  SumListedRows(T)
//! ```

use std::mem::offset_of;

use super::arrays::TileArray;
use super::step::{MAX_SHIFT, VectorStep, Version};
use super::vectoriser::Vectoriser;
use crate::cpu::prefetch::prefetch;
use crate::loops::{IntoVal, Val};
use gatherfuse_ir::{BinaryOp, DType, ExprId, Op, Prim, Reduction, UnaryOp};
use gatherfuse_routines::{LANES, ListedRow, ListedRows, Routine};

/// No sum is then long enough to be taken in blocks.
const MAX_ROWS: i64 = Reduction::BLOCK;
const ROW_BYTES: i64 = size_of::<ListedRow>() as i64;

/// One or two sums, around a row times a weight that is the same for all lanes.
pub(super) struct RowList {
    sum: ExprId,
    /// Outermost first.
    axes: Vec<ExprId>,
    /// Where one fails, the term is zero. Each is the same for all lanes, or an interval of them.
    conditions: Vec<ExprId>,
    weight: Option<ExprId>,
    row: ExprId,
    is_shifted: bool,
}

impl RowList {
    /// Of a reduction that can be blocked, whose only read along the lanes is `row`, with them on its axis `dim`.
    pub fn of(vectoriser: &Vectoriser, sum: ExprId, (row, dim): (ExprId, usize)) -> Option<RowList> {
        let (lowering, exprs) = (vectoriser.lowering, vectoriser.exprs);
        let (mut axes, mut conditions, mut weight, mut term) = (vec![], vec![], None, sum);
        while term != row {
            term = match (exprs[term].op, &exprs[term].args[..]) {
                _ if weight.is_some() => return None,
                (Op::Reduce(Reduction::Sum), &[axis, body]) => {
                    axes.push(axis);
                    body
                }
                (Op::Select, &[condition, taken, zero]) if exprs.is_zero(zero) => {
                    conditions.push(condition);
                    taken
                }
                (Op::Binary(BinaryOp::Mul), &[a, b]) if vectoriser.varies(a) != vectoriser.varies(b) => {
                    weight = Some(if vectoriser.varies(a) { b } else { a });
                    if vectoriser.varies(a) { a } else { b }
                }
                _ => return None,
            };
        }
        let Op::Read(value) = exprs[row].op else { unreachable!("it is a read") };
        let is_tested = |dim: usize| !lowering.is_always_in_range(value, dim, exprs[row].args[dim]);
        let is_moved = |index| axes.iter().any(|&axis| exprs.depends_on(index, axis));
        let is_simple = |&condition: &ExprId| !vectoriser.varies(condition) || vectoriser.interval(condition).is_some();
        let is_listed = lowering.b.has_routines()
            && lowering.dtype(value) == DType::F32
            && (0..exprs[row].args.len()).any(|dim| is_tested(dim) && is_moved(exprs[row].args[dim]))
            && conditions.iter().all(is_simple)
            && (axes.len() == 1 || (axes.len() == 2 && exprs.is_uniform(exprs.extent(axes[1]))));
        is_listed.then(|| RowList { sum, axes, conditions, weight, row, is_shifted: is_tested(dim) })
    }

    /// Computes the sum into `result`, unless the tile or the terms do not suit the routine. Tells whether it has.
    pub fn compute<'b>(&self, vectoriser: &Vectoriser<'_, 'b>, result: TileArray) -> Val<'b> {
        let (lowering, b, tile) = (vectoriser.lowering, vectoriser.lowering.b, &vectoriser.tile);
        let outer = lowering.steps(&[self.sum], Some(vectoriser.lane));
        let (groups, steps) = self.axes.get(1).map_or((b.int(1), outer), |&inner| (outer, lowering.extent(inner)));
        // One block repays the table only if it would have to be copied.
        let (lanes, least) = (tile.end - tile.start, if self.is_shifted { LANES } else { 2 * LANES });
        let fits = groups.le(MAX_ROWS) & steps.le(MAX_ROWS) & (groups * steps).le(MAX_ROWS);
        let (is_done, table) = (b.cell(fits & lanes.ge(least)), vectoriser.arrays.take(MAX_ROWS * ROW_BYTES));
        let list_group = |group: Val<'b>| {
            b.for_block(b.int(0)..steps, 1, |step| {
                self.axes.iter().rev().zip([step, group]).for_each(|(&axis, at)| lowering.bind_as_defined(axis, at));
                let is_exact = self.list(vectoriser, table + (group * steps + step) * ROW_BYTES);
                is_done.update(|is_done| is_done & is_exact);
            })
        };
        b.when(is_done.get(), || match self.axes.len() {
            1 => list_group(b.int(0)),
            _ => b.for_block(b.int(0)..groups, 1, list_group),
        });
        let sums = vectoriser.address(result, tile.start) + result.offset;
        b.when(is_done.get(), || {
            b.call(Routine::SumListedRows, ListedRows { sums, lanes, table, groups, steps });
            b.poll();
        });
        is_done.get()
    }

    /// Writes the current step at `entry`. Tells whether the routine will take from it the terms as they are written.
    fn list<'b>(&self, vectoriser: &Vectoriser<'_, 'b>, entry: Val<'b>) -> Val<'b> {
        let (lowering, b, tile) = (vectoriser.lowering, vectoriser.lowering.b, &vectoriser.tile);
        let (version, lanes, bytes) = (Version::Fast(vec![]), tile.end - tile.start, Prim::F32.bytes());
        let current_row =
            || VectorStep::new(vectoriser, tile.start, &version).row(self.row).expect("it can be blocked");
        let (row, index) = (current_row(), &vectoriser.exprs[self.row].args);
        let ahead = || current_row().address_from(tile.start * bytes);
        prefetch(lowering, index, self.axes[self.axes.len() - 1], lanes * bytes, ahead);

        let (intervals, others): (Vec<_>, Vec<_>) = self.conditions.iter().partition(|&&id| vectoriser.varies(id));
        let counts = b.all(lowering.values(&others));
        let weight = self.weight.map_or(1.like(b.zero(Prim::F32)), |weight| lowering.value(weight));
        let within_tile = |index: Val<'b>| (index - (tile.start + row.shift)).max(0).min(lanes);
        let (start, end) =
            if self.is_shifted { (within_tile(b.int(0)), within_tile(row.size)) } else { (b.int(0), lanes) };
        let is_read = counts & row.is_inside & start.lt(end);
        let store = |dtype, offset: usize, value| b.store(dtype, entry, offset as i64, value);
        let address = is_read.select(row.address_from(tile.start * bytes), vectoriser.arrays.address);
        store(DType::I64, offset_of!(ListedRow, address), address);
        store(DType::I32, offset_of!(ListedRow, start), start.cast(Prim::I32));
        store(DType::I32, offset_of!(ListedRow, end), end.cast(Prim::I32));
        store(DType::F32, offset_of!(ListedRow, weight), counts.select(weight, 0));

        // Past its row, a term is a zero whether an interval holds or not, if the weight is finite.
        let is_finite = weight.unary(UnaryOp::Abs).lt(f64::INFINITY);
        let is_idle = |id| vectoriser.covers(id, tile.start + start, tile.start + end - 1) & is_finite;
        b.all(intervals.into_iter().map(is_idle))
            & (b.boolean(!self.is_shifted) | row.shift.within(-MAX_SHIFT, MAX_SHIFT))
    }
}
