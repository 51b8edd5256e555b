//! The kernels that differentiate a kernel. Each is derived when it is first asked for.

use std::sync::OnceLock;

use gatherfuse_ir::passes::autodiff::{self, Keeping, NoGradient};
use gatherfuse_ir::{Graph, ParamKind, ValueId};

use crate::{Kernel, from_graph};

type Derive = fn(&Graph, &[ValueId]) -> Result<Graph, NoGradient>;

#[derive(Default)]
pub(crate) struct Derivatives {
    /// Of a kernel that keeps searches or sums: what is differentiated in its place.
    resumed: Option<Graph>,
    keeping: OnceLock<Option<Box<Kernel>>>,
    backwards: OnceLock<Box<Derivative>>,
    tangents: OnceLock<Box<Derivative>>,
}

/// The derivative with respect to some inputs, in a list of those for others.
struct Derivative {
    wanted: Vec<ValueId>,
    kernel: OnceLock<Option<Kernel>>,
    next: OnceLock<Box<Derivative>>,
}

impl Kernel {
    /// The positions of the parameters that have derivatives, in the order in which the backward gives their gradients.
    ///
    /// They are those that `#[grad(..)]` names. For a backward or a tangent, they are the gradients or tangents that it
    /// takes, and then those of its forward's whose elements it reads.
    pub fn differentiable(&self) -> impl ExactSizeIterator<Item = usize> {
        let signature = &self.graph.signature;
        signature.differentiable.iter().map(|&input| {
            let is_input = |kind: &ParamKind| matches!(kind, ParamKind::Tensor(id) if *id == input);
            signature.params.iter().position(|param| is_input(&param.kind)).expect("only a parameter has a gradient")
        })
    }

    /// The kernel that computes the gradients of the [`differentiable`](Self::differentiable) parameters, if there are any.
    ///
    /// It takes the gradient of each output that has one (`grad` for `out`, else `grad_<output>`), then this kernel's
    /// parameters, and gives `grad_<input>` for each of those inputs. It has derivatives of its own, and so on to any
    /// order that stays within the compiler's limits.
    pub fn backward(&self) -> Option<&Kernel> {
        self.backward_for(&Vec::from_iter(self.differentiable()))
    }

    /// As [`backward`](Self::backward), with only the gradients of the parameters at these positions, in the order of
    /// `#[grad(..)]`. Nothing is computed for the others, and an output that varies only with them has no incoming
    /// gradient.
    ///
    /// There is none if `params` is empty, or holds one that is not [`differentiable`](Self::differentiable).
    pub fn backward_for(&self, params: &[usize]) -> Option<&Kernel> {
        self.derivative(&self.derivatives.backwards, autodiff::differentiate, params)
    }

    /// Forward mode: the kernel that computes how the outputs change along a direction of the inputs.
    ///
    /// It takes `tangent_<input>` for each [`differentiable`](Self::differentiable) parameter, then this kernel's
    /// parameters. It gives the tangent of each output whose gradient the [`backward`](Self::backward) takes (`tangent`
    /// for `out`, else `tangent_<output>`), and has derivatives of its own.
    pub fn tangent(&self) -> Option<&Kernel> {
        self.tangent_for(&Vec::from_iter(self.differentiable()))
    }

    /// As [`tangent`](Self::tangent), where only the parameters at these positions change, as for
    /// [`backward_for`](Self::backward_for).
    pub fn tangent_for(&self, params: &[usize]) -> Option<&Kernel> {
        self.derivative(&self.derivatives.tangents, autodiff::tangent, params)
    }

    /// This kernel, with more outputs after its own: what its searches found, such as the position of a minimum, and
    /// its sums that have fewer axes than one of its tensors, such as a mean.
    ///
    /// The backwards and tangents of that kernel take those outputs after all their other parameters, and do not compute
    /// them again. There is none if they would need none of those.
    pub fn keeping(&self) -> Option<&Kernel> {
        let make = || {
            let is_keeping = self.derivatives.resumed.is_some();
            let Keeping { forward, resumed } = (!is_keeping).then(|| autodiff::keep(&self.graph))??;
            let mut kernel = from_graph(forward);
            kernel.derivatives.resumed = Some(resumed);
            Some(Box::new(kernel))
        };
        self.derivatives.keeping.get_or_init(make).as_deref()
    }

    fn derivative<'a>(
        &self,
        list: &'a OnceLock<Box<Derivative>>,
        derive: Derive,
        params: &[usize],
    ) -> Option<&'a Kernel> {
        if params.is_empty() || !params.iter().all(|&param| self.differentiable().any(|other| other == param)) {
            return None;
        }
        let all = self.differentiable().zip(&self.graph.signature.differentiable);
        let wanted = Vec::from_iter(all.filter(|(param, _)| params.contains(param)).map(|(_, &input)| input));
        let new = || Box::new(Derivative { wanted: wanted.clone(), kernel: OnceLock::new(), next: OnceLock::new() });
        let mut derivative = list.get_or_init(new);
        while derivative.wanted != wanted {
            derivative = derivative.next.get_or_init(new);
        }
        let graph = self.derivatives.resumed.as_ref().unwrap_or(&self.graph);
        derivative.kernel.get_or_init(|| derive(graph, &wanted).ok().map(from_graph)).as_ref()
    }
}
