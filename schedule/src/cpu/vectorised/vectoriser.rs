//! Decides what a tile keeps in arrays, and makes the vector loops over it.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::rc::Rc;

use super::arrays::{TileArray, TileArrays};
use super::clusters::Cluster;
use super::gather::{Gather, sources};
use super::interior::Partition;
use super::offsets::{Location, Offsets, Placement};
use super::panels::Panel;
use super::patches::LocatedSum;
use super::step::{VectorStep, Version};
use super::walk::outermost;
use super::widened::Registers;
use crate::loops::Val;
use crate::lower::Lowering;
use gatherfuse_ir::{ExprId, Exprs, Prim};

#[derive(Clone, Default)]
struct Scope<'b> {
    /// The axes that have a position, the lane among them.
    axes: BTreeSet<ExprId>,
    arrays: HashMap<ExprId, TileArray>,
    offsets: HashMap<ExprId, Offsets>,
    panels: HashMap<ExprId, Panel<'b>>,
    located: HashMap<ExprId, Rc<LocatedSum>>,
}

pub(super) struct Vectoriser<'a, 'b> {
    pub lowering: &'a Lowering<'b>,
    pub exprs: &'b Exprs,
    pub registers: Registers<'b>,
    pub lane: ExprId,
    pub tile: Range<Val<'b>>,
    /// The position that arrays and panels start with.
    pub origin: Val<'b>,
    /// Whether the tile is known to fit one vector, and so needs no loop.
    pub is_one_vector: bool,
    /// Whether what it computes is [settled](Lowering::settled), so that a routine may choose among NaNs.
    pub may_sum_patches: bool,
    pub partition: Partition<'a>,
    scope: RefCell<Scope<'b>>,
    pub arrays: &'a TileArrays<'b>,
}

impl<'a, 'b> Vectoriser<'a, 'b> {
    /// The axes `bound` have positions already.
    pub fn new(
        lowering: &'a Lowering<'b>,
        (registers, arrays): (Registers<'b>, &'a TileArrays<'b>),
        lane: ExprId,
        tile: Range<Val<'b>>,
        bound: &[ExprId],
    ) -> Self {
        let scope = RefCell::new(Scope { axes: bound.iter().copied().chain([lane]).collect(), ..Scope::default() });
        Vectoriser {
            lowering,
            exprs: &lowering.graph.exprs,
            registers,
            lane,
            origin: tile.start,
            tile,
            is_one_vector: false,
            may_sum_patches: false,
            partition: Partition::default(),
            scope,
            arrays,
        }
    }

    /// The same for a part of the tile, which starts with a vector.
    pub fn within(&self, part: Range<Val<'b>>) -> Self {
        Vectoriser { tile: part, scope: self.scope.clone(), ..*self }
    }

    /// Another, for a `tile` of an axis that has no position here. The lane has none there.
    pub fn along(&self, axis: ExprId, tile: Range<Val<'b>>) -> Self {
        let bound = Vec::from_iter(self.scope.borrow().axes.iter().copied().filter(|&other| other != self.lane));
        Vectoriser::new(self.lowering, (self.registers, self.arrays), axis, tile, &bound)
    }

    /// Whether routines can serve the tile, if it is long enough.
    pub fn has_routines(&self) -> bool {
        self.lowering.b.has_routines() && self.registers.prim == Prim::F32 && !self.is_one_vector
    }

    pub fn new_array(&self, prim: Prim) -> TileArray {
        self.arrays.add(prim, self.registers.prim)
    }

    /// The address of the lane's position `at` in an array, less the array's offset.
    pub fn address(&self, array: TileArray, at: Val<'b>) -> Val<'b> {
        (self.arrays.address - self.origin * array.bytes) + at * array.bytes
    }

    /// The element of an array that lies `lane` positions after `at`.
    pub fn element(&self, array: TileArray, at: Val<'b>, lane: i64) -> Val<'b> {
        let held = self.registers.ty(array.prim).map_or(array.prim, |ty| ty.prim);
        let offset = array.offset + lane * array.bytes;
        self.lowering.b.load_as(held.into(), held.dtype(), self.address(array, at), offset).cast(array.prim)
    }

    /// Fills the rest of the last vector of an array of floats, which has only the tile's elements.
    pub fn repeat_last(&self, array: TileArray) {
        let (b, Range { start, end }) = (self.lowering.b, self.tile.clone());
        b.when(((end - start) & (self.registers.width() - 1)).ne(0), || {
            let last = self.element(array, end - 1, 0).splat(self.registers.floats());
            b.store(array.prim.dtype(), self.address(array, end), array.offset, last);
        });
    }

    pub fn varies(&self, id: ExprId) -> bool {
        self.exprs.depends_on(id, self.lane)
    }

    pub fn array_of(&self, id: ExprId) -> Option<TileArray> {
        self.scope.borrow().arrays.get(&id).copied()
    }

    pub fn offsets_of(&self, id: ExprId) -> Option<Offsets> {
        self.scope.borrow().offsets.get(&id).cloned()
    }

    pub fn panel_of(&self, id: ExprId) -> Option<Panel<'b>> {
        self.scope.borrow().panels.get(&id).cloned()
    }

    pub fn located_sum(&self, id: ExprId) -> Option<Rc<LocatedSum>> {
        self.scope.borrow().located.get(&id).cloned()
    }

    /// Whether what places `id` is kept, so that its operands are not needed.
    fn is_placed(&self, id: ExprId) -> bool {
        let scope = self.scope.borrow();
        scope.offsets.contains_key(&id) || scope.located.contains_key(&id)
    }

    pub fn has_panels(&self) -> bool {
        !self.scope.borrow().panels.is_empty()
    }

    /// Whether `id` is in an array or a panel.
    pub fn is_kept(&self, id: ExprId) -> bool {
        let scope = self.scope.borrow();
        scope.arrays.contains_key(&id) || scope.panels.contains_key(&id)
    }

    /// Whether each vector has still to compute `id`.
    pub fn is_pending(&self, id: ExprId) -> bool {
        self.varies(id) && !self.is_kept(id) && id != self.lane
    }

    pub fn is_bound(&self, axis: ExprId) -> bool {
        self.scope.borrow().axes.contains(&axis)
    }

    /// The outermost expressions under `roots` that vary and pass `test`.
    pub fn outermost(&self, roots: &[ExprId], test: impl Fn(ExprId) -> bool) -> Vec<ExprId> {
        outermost(self.exprs, roots, |id| self.varies(id), test)
    }

    /// The same, among those that are still to be computed.
    pub fn find(&self, roots: &[ExprId], test: impl Fn(ExprId) -> bool) -> Vec<ExprId> {
        let is_pending = |id| self.is_pending(id);
        let mut found = outermost(self.exprs, roots, is_pending, |id| test(id) || self.is_placed(id));
        found.retain(|&id| test(id));
        found
    }

    /// All that each vector of `root` has still to compute.
    pub fn pending(&self, root: ExprId) -> BTreeSet<ExprId> {
        let (mut open, mut all) = (vec![root], BTreeSet::new());
        while let Some(id) = open.pop() {
            if self.varies(id) && !self.is_kept(id) && all.insert(id) && !self.is_placed(id) {
                open.extend(&self.exprs[id].args);
            }
        }
        all
    }

    /// Runs `body`, and forgets what it kept.
    pub fn scoped(&self, body: impl FnOnce()) {
        let outer = self.scope.borrow().clone();
        body();
        self.scope.replace(outer);
    }

    pub fn keep_panels(&self, panels: impl IntoIterator<Item = (ExprId, Panel<'b>)>) {
        self.scope.borrow_mut().panels.extend(panels);
    }

    pub fn keep_located(&self, located: Rc<LocatedSum>) {
        self.scope.borrow_mut().located.insert(located.sum.id, located);
    }

    /// Declares that some expressions have been put in arrays.
    pub fn keep(&self, arrays: impl IntoIterator<Item = (ExprId, TileArray)>) {
        self.scope.borrow_mut().arrays.extend(arrays);
    }

    /// Runs `body` on each vector of the tile, in any order: in a fast loop, as far as its predicates hold.
    pub fn for_vectors(&self, body: impl Fn(&VectorStep<'_, 'b>)) {
        let (b, width, Range { start, end }) = (self.lowering.b, self.registers.width(), self.tile.clone());
        let step = |first: Val<'b>, version: &Version<'b>| {
            body(&VectorStep::new(self, first.named(self.exprs.axis_name(self.lane)), version))
        };
        if self.is_one_vector {
            return step(start, &Version::Fast(vec![]));
        }
        let (general, mut assumed, mut split) = (Version::General(RefCell::default()), vec![], start);
        b.for_brief(
            b.int(width),
            |first| step(first, &general),
            || {
                let Version::General(version) = &general else { unreachable!("it was just made") };
                assumed.extend(version.take().into_iter().filter(|&predicate| b.is_visible(predicate)));
                if !assumed.is_empty() {
                    split = b.all(assumed.clone()).select(start + (end - start) / width * width, start);
                }
                split..end
            },
        );
        if !assumed.is_empty() {
            b.for_brief(b.int(width), |first| step(first, &Version::Fast(assumed)), || start..split);
        }
    }

    /// A vector loop that evaluates `roots`, after the reductions that they need.
    pub fn for_vectors_of(&self, roots: &[ExprId], body: impl Fn(&VectorStep<'_, 'b>)) {
        self.evaluate(roots, &|| self.for_vectors(&body));
    }

    /// Runs `repeat`, which loops over `axes`, after putting in arrays the parts of `roots` that it would repeat.
    pub fn around_loop(&self, roots: &[ExprId], axes: &[ExprId], repeat: &dyn Fn()) {
        // A reduction may bind an axis that has a position already.
        let moves = |id: ExprId| axes.iter().any(|&axis| self.exprs.depends_on(id, axis));
        let mut outer = self.scope.borrow().clone();
        let is_ready = |id| !moves(id) && self.exprs.free_axes(id).iter().all(|axis| outer.axes.contains(axis));
        let has_offsets = |id| sources(self.lowering, id, self.lane).is_some_and(|all| all.into_iter().all(is_ready));
        self.scope.borrow_mut().arrays.retain(|&id, _| !moves(id));
        self.scope.borrow_mut().offsets.retain(|&id, _| has_offsets(id));
        self.scope.borrow_mut().located.retain(|_, located| located.sum.operands().all(is_ready));
        let mut sums = self.patch_sums(roots);
        sums.retain(|sum| !is_ready(sum.id) && sum.operands().all(is_ready));
        let is_sum = |id| sums.iter().any(|sum| sum.id == id);
        let mut found =
            self.find(roots, |id| is_ready(id) || is_sum(id) || (has_offsets(id) && self.offsets_of(id).is_none()));
        found.retain(|&id| !is_sum(id));
        let (ready, reads): (Vec<_>, Vec<_>) = found.into_iter().partition(|&id| is_ready(id));
        let clusters = self.clusters(&reads);
        let cluster = |read| clusters.iter().find(|cluster| cluster.reads().any(|other| other == read)).cloned();
        let placements = reads.iter().map(|&id| (Gather::new(self, id).placement(), cluster(id)));
        self.locate_sums(sums, |operands| {
            let offsets = self.prepare(&ready, operands, placements);
            self.scope.borrow_mut().offsets.extend(reads.iter().copied().zip(offsets));
        });
        outer.located.extend(self.scope.borrow().located.clone());
        outer.arrays.extend(&self.scope.borrow().arrays);
        outer.offsets.extend(self.scope.borrow().offsets.clone());

        self.scope.borrow_mut().axes.extend(axes);
        self.lowering.scoped(repeat);
        self.scope.replace(outer);
    }

    /// Puts `values` and `placements` in arrays, and some more in the `arrays` that they have.
    fn prepare(
        &self,
        values: &[ExprId],
        mut arrays: Vec<(ExprId, TileArray)>,
        placements: impl Iterator<Item = (Placement<'b>, Option<Rc<Cluster>>)>,
    ) -> Vec<Offsets> {
        let (reductions, rest): (Vec<_>, Vec<_>) =
            values.iter().partition(|&&id| self.exprs.as_reduction(id).is_some());
        arrays.extend(rest.into_iter().map(|id| (id, self.new_array(self.lowering.prim_of(id)))));
        let place = |(placement, cluster): (Placement<'b>, Option<_>)| {
            let adjoin = placement.run_bytes.filter(|_| cluster.is_none()).map(|_| self.new_array(Prim::Bool));
            (
                placement,
                Offsets { bytes: self.new_array(Prim::I64), is_inside: self.new_array(Prim::Bool), adjoin, cluster },
            )
        };
        let placed: Vec<_> = placements.map(place).collect();
        self.fill(&reductions, arrays, &placed);
        placed.into_iter().map(|(_, offsets)| offsets).collect()
    }

    /// Computes `reductions`, and fills `arrays` and the offsets of what is `placed`.
    pub fn fill(&self, reductions: &[ExprId], arrays: Vec<(ExprId, TileArray)>, placed: &[(Placement<'b>, Offsets)]) {
        let indices = placed.iter().flat_map(|(placement, _)| placement.roots());
        self.reduce_all(&Vec::from_iter(indices.chain(reductions.iter().copied()).chain(arrays.iter().map(|it| it.0))));
        if !(arrays.is_empty() && placed.is_empty()) {
            self.for_vectors(|current| {
                arrays.iter().for_each(|&(id, array)| current.save(array, &current.value(id)));
                current.save_offsets(placed);
            });
        }
        self.keep(arrays.into_iter().filter(|&(id, _)| self.varies(id)));
    }

    /// Runs `body` at each position of the tile in turn, with as much of `roots` as can be computed in vectors first.
    /// It is given what [`Placement::locate`] would give for each of `placements`.
    pub fn for_positions(&self, roots: &[ExprId], placements: Vec<Placement<'b>>, body: &dyn Fn(&[Location<'b>])) {
        let (lowering, b) = (self.lowering, self.lowering.b);
        let is_ready = |id| self.exprs.free_axes(id).iter().all(|axis| self.scope.borrow().axes.contains(axis));
        let ready = self.find(roots, is_ready);
        let offsets = self.prepare(&ready, vec![], placements.into_iter().map(|placement| (placement, None)));
        b.for_each(self.tile.clone(), |at| {
            let load = |array| self.element(array, at, 0);
            lowering.bind(self.lane, at);
            ready.iter().for_each(|&id| lowering.provide(id, load(self.array_of(id).expect("it was just prepared"))));
            body(&Vec::from_iter(offsets.iter().map(|offsets| (load(offsets.is_inside), load(offsets.bytes)))));
        });
    }

    /// Runs `body` at every point of `axes`.
    pub fn for_axes(&self, roots: &[ExprId], axes: &[ExprId], body: &dyn Fn()) {
        let Some((&axis, inner)) = axes.split_first() else { return body() };
        // Unrolled, each step makes arrays of its own.
        let step = || self.scoped(|| self.for_axes(roots, inner, body));
        self.around_loop(roots, &[axis], &|| self.lowering.for_axes(&[axis], &step));
    }
}
