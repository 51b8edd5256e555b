//! What the CPU and GPU schedules of a tap form share: how its work is cut into items, and a target into tiles.
//!
//! An *item* is one row, and one block of bins from each group. Items are numbered in row-major order, which is the
//! order in which a scatter adds them.

use std::ops::Range;

use super::lower::{Lowering, Strided, Tensor};
use crate::loops::Val;
use gatherfuse_ir::passes::taps::{Group, TapForm};

pub(super) fn length<'b>(range: &Range<Val<'b>>) -> Val<'b> {
    (range.end - range.start).max(0)
}

/// The length of the pieces when `size` is cut evenly into as few as have at most `most`.
pub(super) fn even_piece<'b>(size: Val<'b>, most: Val<'b>) -> Val<'b> {
    size.div_ceil(size.div_ceil(most.max(1))).max(1)
}

pub(super) struct Items<'a, 'b> {
    pub lowering: &'a Lowering<'b>,
    pub form: &'a TapForm,
    /// For each group, the number of bins, and how many of them one item takes.
    pub bins: Vec<Val<'b>>,
    pub block: Vec<Val<'b>>,
    /// The sizes of the rows, then the number of blocks of each group.
    pub grid: Vec<Val<'b>>,
    pub count: Val<'b>,
}

impl<'a, 'b> Items<'a, 'b> {
    /// `most_bins` limits an item's bins in one group, given the product of its bins in the later ones.
    pub fn new(lowering: &'a Lowering<'b>, form: &'a TapForm, most_bins: impl Fn(usize, Val<'b>) -> Val<'b>) -> Self {
        let b = lowering.b;
        let bins: Vec<_> =
            form.groups.iter().map(|group| group.bin.map_or(b.int(1), |bin| lowering.extent(bin))).collect();
        let mut block = vec![];
        for (group, &bins) in bins.iter().enumerate().rev() {
            block.insert(0, even_piece(bins, most_bins(group, b.product(block.clone()))));
        }
        let blocks = bins.iter().zip(&block).map(|(bins, &block)| bins.div_ceil(block));
        let grid: Vec<_> = form.rows.iter().map(|&row| lowering.extent(row)).chain(blocks).collect();
        Items { lowering, form, count: b.product(grid.clone()).named("items"), bins, block, grid }
    }

    /// The number of bins in all items together.
    pub fn total_bins(&self) -> Val<'b> {
        self.lowering.b.product(self.grid[..self.form.rows.len()].iter().chain(&self.bins).copied())
    }

    /// The number of planes that the items choose among, and the pixels of each.
    pub fn planes(&self) -> (Val<'b>, Val<'b>) {
        let (b, form, sizes) = (self.lowering.b, self.form, self.lowering.sizes(self.form.tensor));
        let planes = b.product(form.selectors.iter().map(|&(dim, _)| sizes[dim]));
        (planes, b.product(form.groups.iter().map(|group| sizes[group.dim])))
    }

    /// Binds the rows of one item, and gives its bins.
    pub fn enter(&self, item: Val<'b>) -> Vec<Range<Val<'b>>> {
        self.enter_at(&item.digits(&self.grid))
    }

    /// The same, for the item at a place in the grid.
    pub fn enter_at(&self, digits: &[Val<'b>]) -> Vec<Range<Val<'b>>> {
        let (rows, blocks) = digits.split_at(self.form.rows.len());
        self.form.rows.iter().zip(rows).for_each(|(&axis, &position)| self.lowering.bind(axis, position));
        let ranges = blocks.iter().zip(&self.block).zip(&self.bins);
        ranges.map(|((&at, &block), &bins)| at * block..(at * block + block).min(bins)).collect()
    }

    pub fn bind_bin(&self, group: &Group, bin: Val<'b>) {
        if let Some(axis) = group.bin {
            self.lowering.bind(axis, bin);
        }
    }

    /// Gives `body` the index of each tap of the current bin that counts and lies in `clip`.
    pub fn for_taps(&self, group: &Group, clip: &Range<Val<'b>>, body: &dyn Fn(Val<'b>)) {
        let lowering = self.lowering;
        lowering.for_axes(&group.axes, &|| {
            let index = lowering.value(group.index);
            lowering.b.when(lowering.value(group.guard) & index.within(clip.start, clip.end), || body(index));
        });
    }

    /// Which tensor of a list the current item taps; 0 if it taps no list.
    pub fn entry(&self) -> Val<'b> {
        let (lowering, form) = (self.lowering, self.form);
        if lowering.is_list(form.tensor) { lowering.value(form.selectors[0].1) } else { lowering.b.int(0) }
    }

    /// The tensor that the current item taps.
    pub fn tensor(&self) -> Tensor<'b> {
        self.lowering.tensor_at(self.form.tensor, &[self.entry()])
    }

    /// The offset of the plane that the current item taps, and the range of each group's axis in it: empty, if the
    /// selectors are out of range.
    pub fn plane(&self) -> (Val<'b>, Vec<Range<Val<'b>>>) {
        let (lowering, form, b) = (self.lowering, self.form, self.lowering.b);
        let tensor = self.tensor();
        let (mut exists, mut offset) = (b.boolean(true), b.int(0));
        for &(dim, index) in &form.selectors {
            exists = exists & lowering.dim_in_range(form.tensor, &tensor, dim, index);
            offset = offset + lowering.value(index) * tensor.strides[dim];
        }
        let clips = form.groups.iter().map(|group| b.int(0)..exists.select(tensor.sizes[group.dim], 0));
        (exists.select(offset, 0), clips.collect())
    }

    /// Whether the current item taps the plane that `tile` is in.
    pub fn selects(&self, tile: &Tile<'b>) -> Val<'b> {
        let pairs = self.form.selectors.iter().zip(&tile.ranges);
        self.lowering.b.all(pairs.map(|(&(_, index), range)| self.lowering.value(index).eq(range.start)))
    }

    /// A scatter's dense factor as a tensor, if it is a read at plain axes.
    pub fn dense_tensor(&self) -> Option<Strided<'b>> {
        let graph = self.lowering.graph;
        self.form.dense_tensor(graph).map(|value| self.lowering.strided(value, &graph.exprs[self.form.dense].args))
    }

    /// The address in `tensor` of the current rows, at lane 0 and at `bins`.
    pub fn locate(&self, tensor: &Strided<'b>, bins: impl IntoIterator<Item = Val<'b>>) -> Val<'b> {
        let rows = self.form.rows.iter().map(|&row| self.lowering.value(row) * tensor.stride(Some(row)));
        let bins = self.form.groups.iter().zip(bins).map(|(group, bin)| bin * tensor.stride(group.bin));
        rows.chain(bins).fold(tensor.address, |address, offset| address + offset)
    }
}

/// The part of a scatter's target that one task owns, lanes aside.
pub(super) struct Tile<'b> {
    /// A range of one position for each selector, then a range for each group.
    pub ranges: Vec<Range<Val<'b>>>,
    selectors: usize,
    /// The address of its first element, at lane 0.
    pub corner: Val<'b>,
    pub target: Tensor<'b>,
    /// The tiles of a list cover its longest sizes, so some lie outside the smaller tensors.
    pub exists: Val<'b>,
}

impl<'b> Tile<'b> {
    /// The number of tiles along each selector's axis and each group's, for tiles of these `sides` along the latter.
    pub fn grid(lowering: &Lowering<'b>, form: &TapForm, sides: &[Val<'b>]) -> Vec<Val<'b>> {
        let sizes = lowering.sizes(form.tensor);
        let tiled = form.groups.iter().zip(sides).map(|(group, &side)| sizes[group.dim].div_ceil(side));
        form.selectors.iter().map(|&(dim, _)| sizes[dim]).chain(tiled).collect()
    }

    pub fn new(lowering: &Lowering<'b>, form: &TapForm, sides: &[Val<'b>], number: Val<'b>) -> Self {
        Self::at(lowering, form, sides, &number.digits(&Self::grid(lowering, form, sides)))
    }

    /// The tile at a place in the grid.
    pub fn at(lowering: &Lowering<'b>, form: &TapForm, sides: &[Val<'b>], digits: &[Val<'b>]) -> Self {
        let (selected, tiled) = digits.split_at(form.selectors.len());
        let target = lowering.tensor_at(form.tensor, selected);
        let windows = form
            .groups
            .iter()
            .zip(tiled)
            .zip(sides)
            .map(|((group, &at), &side)| at * side..(at * side + side).min(target.sizes[group.dim]));
        let ranges: Vec<_> = selected.iter().map(|&at| at..at + 1).chain(windows).collect();
        let dims = form.selectors.iter().map(|&(dim, _)| dim).chain(form.groups.iter().map(|group| group.dim));
        let starts: Vec<_> = dims.zip(ranges.iter().map(|range| range.start)).collect();
        let corner = starts.iter().fold(target.address, |address, &(dim, start)| address + start * target.strides[dim]);
        let may_be_outside = starts.iter().filter(|_| lowering.is_list(form.tensor));
        let exists = lowering.b.all(may_be_outside.map(|&(dim, start)| start.lt(target.sizes[dim])));
        Tile { ranges, selectors: form.selectors.len(), corner, target, exists }
    }

    /// The range along each group's axis.
    pub fn window(&self) -> &[Range<Val<'b>>] {
        &self.ranges[self.selectors..]
    }
}
