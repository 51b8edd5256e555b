//! Chooses the form of a kernel with batch axes that has as many of them as a call.

use gatherfuse_ir::ParamKind;
use gatherfuse_ir::passes::batch::split;

use crate::bind::dtype_and_shape;
use crate::{Arg, Kernel, from_graph};

impl Kernel {
    /// The kernel that serves `args`. Where they have no number of batch axes, that is this one, which refuses them.
    pub(crate) fn with_batch_of(&self, args: &[Arg]) -> &Kernel {
        let Some((rank, slot)) = self.batch_rank(args).and_then(|rank| Some((rank, self.ranks.get(rank)?))) else {
            return self;
        };
        slot.get_or_init(|| {
            let mut kernel = from_graph(split(&self.graph, rank));
            kernel.compilations = self.compilations.clone();
            Box::new(kernel)
        })
    }

    /// As for any size, the input that was declared first decides.
    fn batch_rank(&self, args: &[Arg]) -> Option<usize> {
        let graph = &self.graph;
        graph.signature.batch.as_ref()?;
        let batched = graph.signature.params.iter().zip(args).filter_map(|(param, arg)| match param.kind {
            ParamKind::Tensor(id) if graph.batch_dim(id).is_some() => Some((id, arg)),
            _ => None,
        });
        let (id, arg) = batched.min_by_key(|&(id, _)| id)?;
        (dtype_and_shape(arg)?.1.len() + 1).checked_sub(graph[id].shape.len())
    }
}
