//! `..B` in a shape: any number of axes, which the kernel sees as one.

use gatherfuse_ir::{Batch, ExprId, SymbolKind};
use syn::{Ident, Result};

use super::inputs::declared;
use super::{Checker, fail};
use crate::ast::{Expr, ExprKind, Kernel, ParamKind};

impl Checker<'_> {
    /// Declares the size that the inputs write as `..B`, if they have one.
    pub(super) fn declare_batch(&mut self, kernel: &Kernel) -> Result<()> {
        for param in &kernel.params {
            for size in declared(param).into_iter().flat_map(|(_, sizes)| sizes) {
                let ExprKind::Batch(name) = &size.kind else { continue };
                if !matches!(param.kind, ParamKind::Tensor(..)) {
                    return fail(name.span(), "the tensors of a list have no batch axes; give each axis a size");
                }
                if self.graph.signature.batch.is_none() {
                    let size = self.symbol(name, SymbolKind::Dimension)?;
                    self.graph.signature.batch = Some(Batch { size, axes: None });
                }
            }
        }
        Ok(())
    }

    /// `..name`
    pub(super) fn batch_size(&mut self, name: &Ident) -> Result<ExprId> {
        let signature = &self.graph.signature;
        match signature.batch.as_ref().map(|batch| (batch.size, &signature.symbols[batch.size].name)) {
            Some((size, own)) if name == own => Ok(self.graph.symbol(size)),
            Some((_, own)) => fail(name.span(), format!("a kernel has one set of batch axes; write `..{own}`")),
            None => fail(name.span(), format!("no input has the batch axes `..{name}`; put them in the shape of one")),
        }
    }

    /// The `shape` of an input or an output has the batch once at most, and `sizes` spell it with its dots.
    pub(super) fn check_batch_axes(&self, sizes: &[&Expr], shape: &[ExprId]) -> Result<()> {
        let batches = sizes.iter().zip(shape).filter(|&(_, &size)| self.graph.is_batch(size));
        for (earlier, (written, &size)) in batches.enumerate() {
            let name = self.graph.show(size);
            if !matches!(written.kind, ExprKind::Batch(_)) {
                return fail(written.span, format!("`{name}` stands for any number of axes; write `..{name}`"));
            }
            if earlier > 0 {
                return fail(written.span, format!("a shape has `..{name}` only once"));
            }
        }
        Ok(())
    }
}
