//! Replaces axes by expressions, renaming a reduction's axis where it would capture one.

use std::collections::{HashMap, HashSet};

use crate::{Expr, ExprId, Exprs, Op, Scalar};

impl Exprs {
    /// `id` with each of `axes` replaced, all at once, by the matching one of `replacements`.
    pub fn substitute(&mut self, id: ExprId, axes: &[ExprId], replacements: &[ExprId]) -> ExprId {
        let pairs: Vec<_> = axes.iter().copied().zip(replacements.iter().copied()).collect();
        self.replace(id, &pairs, &mut vec![HashMap::new()])
    }

    /// Whether `index` is in the range of `axes`, and `body` there.
    ///
    /// Out of range the element is never used, but a loop in it might still run. So where an index sets the length of
    /// a loop, 0 stands in for it: a stray index asks for no more work than a valid one.
    pub fn element(&mut self, body: ExprId, axes: &[ExprId], index: &[ExprId]) -> (ExprId, ExprId) {
        let sizes: Vec<_> = axes.iter().map(|&axis| self.substitute(self.extent(axis), axes, index)).collect();
        let inside = self.in_range(index, &sizes);
        let mut index = index.to_vec();
        if self.as_const(inside) != Some(Scalar::Bool(true)) {
            let mut loops = self.reachable([body]);
            loops.retain(|&id| self.is_axis(id) && !axes.contains(&id));
            for ((&axis, index), size) in axes.iter().zip(&mut index).zip(sizes) {
                if !self.is_within(*index, size) && loops.iter().any(|&inner| self.depends_on(inner, axis)) {
                    *index = self.guarded(inside, *index);
                }
            }
        }
        (inside, self.substitute(body, axes, &index))
    }

    /// The free axes of `id`, in the order in which it first uses them. Each comes after those that its extent needs.
    pub fn axes_by_use(&self, id: ExprId) -> Vec<ExprId> {
        let (mut pending, mut seen, mut axes) = (vec![(id, false)], HashSet::new(), vec![]);
        while let Some((part, is_done)) = pending.pop() {
            if is_done {
                axes.extend(self.depends_on(id, part).then_some(part));
            } else if axes.len() < self.free_axes(id).len() && !self.is_uniform(part) && seen.insert(part) {
                pending.extend(self.is_axis(part).then_some((part, true)));
                pending.extend(self[part].args.iter().rev().map(|&arg| (arg, false)));
            }
        }
        axes
    }

    /// `id` and its free axes, with those numbered [by use](Self::axes_by_use): equal for expressions that differ only
    /// in the names of those.
    pub fn canonical(&mut self, id: ExprId) -> (ExprId, Vec<ExprId>) {
        let axes = self.axes_by_use(id);
        let numbered = self.numbered(&axes);
        (self.substitute(id, &axes, &numbered), numbered)
    }

    /// Axes with the extents of `axes`, which are told apart by their places alone.
    pub fn numbered(&mut self, axes: &[ExprId]) -> Vec<ExprId> {
        let mut numbered = vec![];
        for (position, &axis) in axes.iter().enumerate() {
            let size = self.substitute(self.extent(axis), &axes[..position], &numbered);
            // No real axis has such a number, so none of these is captured.
            numbered.push(self.make(Op::Axis(usize::MAX - position), vec![size], self[axis].ty));
        }
        numbered
    }

    /// Whether two expressions differ only in the axes that their reductions bind.
    pub fn are_alike(&self, a: ExprId, b: ExprId) -> bool {
        let (mut pending, mut seen, mut bound) = (vec![(a, b)], HashSet::new(), HashMap::new());
        let free = [self.free_axes(a), self.free_axes(b)].concat();
        while let Some((a, b)) = pending.pop() {
            let is_renamed = |axis| bound.get(axis).is_some_and(|other| other != axis);
            if (a == b && !self.free_axes(a).iter().any(is_renamed))
                || bound.get(&a) == Some(&b)
                || !seen.insert((a, b))
            {
                continue;
            }
            if (self[a].op, self[a].ty) != (self[b].op, self[b].ty) || self.is_axis(a) {
                return false;
            }
            let mut args = Vec::from_iter(self[a].args.iter().copied().zip(self[b].args.iter().copied()));
            if let Op::Reduce(_) = self[a].op {
                // One axis may stand for only one other, and may not be free too.
                let (first, second) = args[0];
                let is_taken = bound.iter().any(|(&one, &other)| (one == first) != (other == second));
                if is_taken || (first != second && (free.contains(&first) || free.contains(&second))) {
                    return false;
                }
                bound.insert(first, second);
                args[0] = (self.extent(first), self.extent(second));
            }
            pending.extend(args);
        }
        true
    }

    /// An axis with the name and extent of `axis`, yet distinct from it.
    pub fn renamed_axis(&mut self, axis: ExprId) -> ExprId {
        self.new_axis(self.axis_name(axis).to_owned(), self.extent(axis))
    }

    /// Whether a reduction within `id` binds an axis that one of the replacements uses. Such a one is renamed, and so
    /// belongs to their scope: left shadowed, it makes high derivatives several times as large.
    fn would_capture(&self, id: ExprId, pairs: &[(ExprId, ExprId)]) -> bool {
        let mut bound = self.reachable([id]).into_iter().filter_map(|part| Some(self.as_reduction(part)?.1));
        bound.any(|axis| pairs.iter().any(|&(_, replacement)| self.depends_on(replacement, axis)))
    }

    /// `done` has the results of each scope: the outermost, and then that of each reduction that has added a pair.
    fn replace(&mut self, id: ExprId, pairs: &[(ExprId, ExprId)], done: &mut Vec<HashMap<ExprId, ExprId>>) -> ExprId {
        if let Some(&(_, replacement)) = pairs.iter().rfind(|(axis, _)| *axis == id) {
            return replacement;
        }
        let Some(last) = pairs.iter().rposition(|&(axis, _)| self.depends_on(id, axis)) else { return id };
        // What ignores a reduction's axis is replaced once for all reductions, or a chain of them would double the work.
        let ignored = (pairs.len() - 1 - last).min(done.len() - 1);
        if ignored > 0 && !self.would_capture(id, &pairs[pairs.len() - ignored..]) {
            let inner = done.split_off(done.len() - ignored);
            let result = self.replace(id, &pairs[..pairs.len() - ignored], done);
            done.extend(inner);
            return result;
        }
        let scope = done.len() - 1;
        if let Some(&result) = done[scope].get(&id) {
            return result;
        }
        let Expr { op, args, ty } = self[id].clone();
        let args = if let Op::Reduce(_) = op {
            let extent = self.replace(self.extent(args[0]), pairs, done);
            let mut axis = self.make(self[args[0]].op, vec![extent], self[args[0]].ty);
            if self.depends_on(id, axis) || pairs.iter().any(|&(_, replacement)| self.depends_on(replacement, axis)) {
                axis = self.renamed_axis(axis);
            }
            let inner = [pairs, &[(args[0], axis)]].concat();
            done.push(HashMap::new());
            let body = self.replace(args[1], &inner, done);
            done.pop();
            vec![axis, body]
        } else {
            args.into_iter().map(|arg| self.replace(arg, pairs, done)).collect()
        };
        let result = self.make(op, args, ty);
        done[scope].insert(id, result);
        result
    }
}
