//! How the axes of a scatter are shared between the blocks that own its target and their threads.
//!
//! ```text
//! for k, c, p, q, i, j: grad_x[n(k), (c * P + p) * Q + q, y(k, p, i), x(k, q, j)] += ..
//!
//! solved   c, p, q    the digits of an index: a block finds them from its *plane*, and sees no other plane's taps
//! items    k          a block passes over one that cannot meet its tile
//! inner    i, j       the taps of the items that are left are dealt out to the threads
//! ```

use crate::gpu::rows::lane_dim;
use gatherfuse_ir::{ExprId, Exprs, Graph, Term, ValueId};

/// A tile has a balanced shape along at most so many axes.
const MAX_MOVING: usize = 3;

/// Those of all terms. Each `dim` is an axis of the target, and none is the lanes'.
#[derive(Debug)]
pub(crate) struct Nests {
    pub solved_dims: Vec<usize>,
    /// Where the host can count the taps: those that an item chooses, as a box does its image.
    pub selector_dims: Vec<usize>,
    /// Of the others, the last that the taps of an item move along.
    pub moving_dims: Vec<usize>,
    pub is_counted: bool,
    pub terms: Vec<Nest>,
}

#[derive(Debug)]
pub(crate) struct Nest {
    /// The digits of each solved index.
    pub solved: Vec<Vec<ExprId>>,
    pub items: Vec<ExprId>,
    /// Their lengths depend on none of them.
    pub inner: Vec<ExprId>,
    /// Those that each thread walks: short ones, and those whose lengths depend on the inner ones.
    pub walked: Vec<ExprId>,
}

impl Nests {
    pub fn new(graph: &Graph, value: ValueId, terms: &[Term]) -> Nests {
        let (exprs, lane_dim) = (&graph.exprs, lane_dim(graph, value, terms));
        let is_even = |axis: &ExprId| exprs.is_uniform(exprs.extent(*axis));
        let is_counted = terms.iter().flat_map(|term| &term.domain).all(is_even);
        let without_lane = |term: &Term| {
            Vec::from_iter(
                term.domain.iter().copied().filter(|&axis| lane_dim.is_none_or(|dim| axis != term.index[dim])),
            )
        };
        let (mut open, mut solved) = (Vec::from_iter(terms.iter().map(without_lane)), vec![vec![]; terms.len()]);
        let (mut solved_dims, mut free_dims) = (vec![], vec![]);
        for dim in (0..graph[value].shape.len()).filter(|&dim| Some(dim) != lane_dim) {
            let digits = terms.iter().zip(&open).map(|(term, open)| {
                exprs.digit_axes(term.index[dim]).filter(|digits| digits.iter().all(|axis| open.contains(axis)))
            });
            let Some(digits) = digits.collect::<Option<Vec<_>>>() else {
                free_dims.push(dim);
                continue;
            };
            solved_dims.push(dim);
            for ((open, solved), digits) in open.iter_mut().zip(&mut solved).zip(digits) {
                open.retain(|axis| !digits.contains(axis));
                solved.push(digits);
            }
        }

        // How many of each term's first axes number its items.
        let moves =
            |term: &Term, dim: usize, axes: &[ExprId]| axes.iter().any(|&it| exprs.depends_on(term.index[dim], it));
        let choosing = terms.iter().zip(&open).map(|(term, open)| {
            let dim = *free_dims.first().filter(|_| is_counted)?;
            (0..long_axes(exprs, open)).find(|&count| !moves(term, dim, &open[count..]))
        });
        let even = open.iter().map(|open| long_axes(exprs, &open[..open.iter().take_while(|it| is_even(it)).count()]));
        let choosing = choosing.collect::<Option<Vec<_>>>();
        let counts = choosing.clone().unwrap_or_else(|| even.collect());
        let is_moved = |dim: &usize| {
            terms.iter().zip(&open).zip(&counts).any(|((term, open), &count)| moves(term, *dim, &open[count..]))
        };
        let (selector_dims, mut moving_dims): (Vec<_>, Vec<_>) =
            free_dims.iter().partition(|dim| choosing.is_some() && !is_moved(dim));
        moving_dims.retain(|dim| is_counted || is_moved(dim));
        moving_dims.drain(..moving_dims.len().saturating_sub(MAX_MOVING));

        let nest = |((mut items, solved), count): ((Vec<ExprId>, _), usize)| {
            let mut inner = items.split_off(count);
            let is_free = |axis: &&ExprId| inner.iter().all(|&other| !exprs.depends_on(exprs.extent(**axis), other));
            let free = inner.iter().take_while(is_free).count();
            // Lanes take the taps one by one, in the order in which they are written.
            let walked = inner.split_off(if lane_dim.is_some() { free } else { long_axes(exprs, &inner[..free]) });
            Nest { solved, items, inner, walked }
        };
        let terms = open.into_iter().zip(solved).zip(counts).map(nest).collect();
        Nests { solved_dims, selector_dims, moving_dims, is_counted, terms }
    }
}

/// How many of `axes` are left without the short ones at their end, such as the corners of a sample.
fn long_axes(exprs: &Exprs, axes: &[ExprId]) -> usize {
    axes.iter().rposition(|&axis| !exprs.is_short(axis)).map_or(0, |last| last + 1)
}
