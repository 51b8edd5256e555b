//! Terms that add one factor, times a weight each, at the elements of a [patch](super::patch_sums), as the gradient of a
//! linear interpolation does. For a tile of points, routines locate the patches and add them.
//!
//! ```text
//! for q { for tile { t[c, i] += g[c, q] * a;  t[c, i + 1] += g[c, q] * b } }
//!     =>     for q { T = (position, a, b) };  Locate(T);  Add(T, g)
//! ```

use super::panels::STEP_BYTES;
use super::patch_sums::{PatchAxis, place, uncast};
use super::patch_tables::Table;
use super::sums::Sums;
use super::transposed::ReadAcross;
use super::vectoriser::Vectoriser;
use crate::loops::Val;
use gatherfuse_ir::{BinaryOp, ExprId, Op, Prim, Term};
use gatherfuse_routines::{AddedPatches, LANES, Patches, Routine};

const _: () = assert!(STEP_BYTES == 4 * LANES);

pub(super) struct PatchScatter<'a, 'b> {
    /// Along the lane, and along the points.
    vectoriser: &'a Vectoriser<'a, 'b>,
    points: &'a Vectoriser<'a, 'b>,
    corner: &'a Term,
    axes: Vec<PatchAxis>,
    factor: ExprId,
    weights: Vec<ExprId>,
}

impl<'a, 'b> PatchScatter<'a, 'b> {
    pub fn of(
        (vectoriser, points): (&'a Vectoriser<'a, 'b>, &'a Vectoriser<'a, 'b>),
        sums: &Sums<'b>,
        terms: &'a [Term],
    ) -> Option<Self> {
        (points.has_routines() && sums.has_one_nan && sums.are_buffered_whole()).then_some(())?;
        // A patch's elements all differ, so their order changes no sum.
        let mut terms = Vec::from_iter(terms);
        terms.sort_by_key(|term| Vec::from_iter(term.index.iter().map(|&index| place(points, index))));
        let (exprs, corner) = (vectoriser.exprs, terms[0]);
        let axes = PatchAxis::all(points, &Vec::from_iter(terms.iter().map(|term| &term.index[..])))?;
        let split = |term: &Term| {
            let product = uncast(vectoriser, term.value);
            let (Op::Binary(BinaryOp::Mul), &[a, b]) = (exprs[product].op, &exprs[product].args[..]) else {
                return None;
            };
            let (factor, weight) = [(a, b), (b, a)].into_iter().find(|&(_, weight)| !vectoriser.varies(weight))?;
            (vectoriser.lowering.prim_of(product) == Prim::F32).then(|| (uncast(vectoriser, factor), weight))
        };
        let (factors, weights): (Vec<_>, Vec<_>) = terms.iter().copied().map(split).collect::<Option<_>>()?;
        let are_alike =
            terms.iter().zip(&factors).all(|(term, &factor)| (term.guard, factor) == (corner.guard, factors[0]));
        (are_alike && !vectoriser.varies(corner.guard)).then_some(PatchScatter {
            vectoriser,
            points,
            corner,
            axes,
            factor: factors[0],
            weights,
        })
    }

    /// Those `reads` of the factor lie across rows.
    pub fn add(&self, sums: &Sums<'b>, reads: &[ReadAcross<'b>]) {
        let PatchScatter { vectoriser, points, corner, ref axes, .. } = *self;
        let (lowering, b, table) = (vectoriser.lowering, vectoriser.lowering.b, Table::new(points));
        let rows = self.rows(reads);
        let [ahead, ahead_stride, ahead_lane_stride] = self.window_ahead(reads.first(), rows);

        let operands = table.positions(axes).chain(self.weights.iter().copied().zip(table.weights()));
        points.fill(&[], operands.chain([(corner.guard, table.choice()[0])]).collect(), &[]);
        let mut placement = sums.placement(corner, &[]);
        let layout = |dim| {
            let (_, size, stride) = placement.axes[sums.spanned.binary_search(&dim).expect("points move it")];
            [size, stride]
        };
        let located = Patches { is_conditional: b.int(1), ..table.located_in(points, axes, layout) };
        b.call(Routine::LocatePatches, located);

        placement.axes.retain(|&(index, ..)| !points.varies(index));
        let ((exists, origin), width) = (placement.locate(lowering), vectoriser.registers.width());
        let step = |size: Val<'b>, stride| size.gt(1).select(stride, 0);
        let added = AddedPatches {
            table: located.table,
            patches: exists.select(points.tile.end - points.tile.start, 0),
            axes: located.axes,
            column_step: step(located.column_size, located.column_stride),
            row_step: step(located.row_size, located.row_stride),
            layer_step: step(located.layer_size, located.layer_stride),
            sink: sums.buffer,
            origin,
            lanes: (vectoriser.tile.end - vectoriser.tile.start).div_ceil(width) * width,
            rows,
            ahead,
            ahead_stride,
            ahead_lane_stride,
        };
        b.call(Routine::AddPatches, added);
    }

    /// The address of the factor's panel. It is computed as `reads` are transposed, unless it has a series, whose
    /// routine runs along the lane.
    fn rows(&self, reads: &[ReadAcross<'b>]) -> Val<'b> {
        let PatchScatter { vectoriser, points, factor, .. } = *self;
        let is_series = |id| matches!(vectoriser.exprs[id].op, Op::Unary(op) if op.is_series());
        let (b, has_series) = (vectoriser.lowering.b, !vectoriser.find(&[factor], is_series).is_empty());
        if has_series {
            vectoriser.keep_in_panels(reads, points);
        }
        let is_across = b.boolean(!has_series) & !b.all(reads.iter().map(ReadAcross::lanes_adjoin));
        vectoriser.fill_panel(factor, points, is_across).0
    }

    /// The window that the routine prefetches: that of a read, or else the `rows`, which are cached.
    fn window_ahead(&self, read: Option<&ReadAcross<'b>>, rows: Val<'b>) -> [Val<'b>; 3] {
        let PatchScatter { vectoriser, points, .. } = *self;
        let (lowering, b) = (vectoriser.lowering, vectoriser.lowering.b);
        let Some(read) = read else { return [rows, b.int(0), b.int(0)] };
        let address = lowering.scoped(|| {
            lowering.bind(points.lane, points.tile.start);
            vectoriser.ahead(read)
        });
        let repays = read.repays_prefetching(b);
        [repays.select(address, rows), repays.select(b.int(read.bytes), 0), repays.select(read.lane_stride, 0)]
    }
}
