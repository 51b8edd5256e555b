//! Terms that add one factor, times a weight each, at the elements of a [patch](super::patch_sums), as the gradient of a
//! linear interpolation does. For a tile of points, routines locate the patches and add them.
//!
//! ```text
//! for q { for tile { t[c, i] += g[c, q] * a;  t[c, i + 1] += g[c, q] * b } }
//!     =>     for q { T = (position, a, b) };  Locate(T);  Add(T, g)
//! ```

use super::panels::STEP_BYTES;
use super::patch_sums::{PatchAxis, uncast};
use super::patch_tables::Table;
use super::sums::Sums;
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
        let (exprs, corner) = (vectoriser.exprs, &terms[0]);
        (points.has_routines() && sums.has_one_nan && sums.are_buffered_whole()).then_some(())?;
        let axes = PatchAxis::all(points, &Vec::from_iter(terms.iter().map(|term| &term.index[..])))?;
        let split = |term: &Term| {
            let product = uncast(vectoriser, term.value);
            let (Op::Binary(BinaryOp::Mul), &[a, b]) = (exprs[product].op, &exprs[product].args[..]) else {
                return None;
            };
            let (factor, weight) = [(a, b), (b, a)].into_iter().find(|&(_, weight)| !vectoriser.varies(weight))?;
            (vectoriser.lowering.prim_of(product) == Prim::F32).then(|| (uncast(vectoriser, factor), weight))
        };
        let (factors, weights): (Vec<_>, Vec<_>) = terms.iter().map(split).collect::<Option<_>>()?;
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

    /// The reads `in_panels` have been transposed.
    pub fn add(&self, sums: &Sums<'b>, in_panels: &[ExprId]) {
        let PatchScatter { vectoriser, points, corner, ref axes, .. } = *self;
        let (lowering, b, table) = (vectoriser.lowering, vectoriser.lowering.b, Table::new(points));
        let (rows, [ahead, ahead_stride, ahead_lane_stride]) = self.rows(in_panels);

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

    /// The address of the factor's panel, and the window that the routine prefetches.
    fn rows(&self, in_panels: &[ExprId]) -> (Val<'b>, [Val<'b>; 3]) {
        let PatchScatter { vectoriser, points, factor, .. } = *self;
        let (lowering, b, zero) = (vectoriser.lowering, vectoriser.lowering.b, vectoriser.lowering.b.int(0));
        if let Some(panel) = vectoriser.panel_of(factor) {
            return lowering.scoped(|| {
                lowering.bind(points.lane, points.tile.start);
                let (rows, next) = (panel.address(vectoriser, vectoriser.tile.start), vectoriser.next_rows(factor));
                let ahead = [(next.address, rows), (b.int(next.bytes), zero), (next.lane_stride, zero)];
                (rows, ahead.map(|(own, cached)| next.repay.select(own, cached)))
            });
        }
        let (rows, panel) = vectoriser.new_panel(factor, points);
        points.for_positions(&[factor], vec![], &|_| {
            vectoriser.prefetch_for_panels(in_panels, points);
            vectoriser.for_vectors_of(&[factor], |current| {
                b.store(Prim::F32.dtype(), panel.address(vectoriser, current.first), 0, current.vector(factor))
            })
        });
        (rows, [rows, zero, zero])
    }
}
