//! For the command, and for bindings to a framework that owns all memory. `gatherfuse` does not re-export this.

use std::ffi::c_void;

use gatherfuse_ir::{DType, Graph, Op, Param, ParamKind, ValueId, ValueKind};

use crate::bound::Extent;
pub use crate::bound::MAX_THREADS;
pub use crate::dump::EMIT_NAMES;
use crate::view::Layout;
use crate::{Call, Error, Kernel, Tensor, cpu, cuda};

/// Gives the address of a new tensor with this element type, this shape and these strides, which leave no gaps.
pub type Create<'a> = dyn FnMut(DType, &[usize], &[isize]) -> Result<usize, Error> + 'a;

/// The graph of a kernel, whose signature has each shape as an expression.
pub fn graph(kernel: &Kernel) -> &Graph {
    &kernel.graph
}

/// Whether a kernel is a backward or a tangent.
pub fn is_derivative(kernel: &Kernel) -> bool {
    kernel.graph.derivation.is_some()
}

/// For each output that is a list, the position of a parameter that is a list as long.
pub fn lists_like_outputs(kernel: &Kernel) -> impl Iterator<Item = Option<usize>> {
    let graph = &kernel.graph;
    let length = |id: ValueId| (graph[id].kind == ValueKind::List).then(|| graph[id].shape[0]);
    graph.signature.outputs.iter().map(move |&output| {
        let is_as_long = |param: &Param| matches!(param.kind, ParamKind::Tensor(id) if length(id) == length(output));
        length(output).and_then(|_| graph.signature.params.iter().position(is_as_long))
    })
}

/// Each parameter's position and axis where the signature has the size `name` alone. A list's own axis does not count.
pub fn axes_of_size(kernel: &Kernel, name: &str) -> Vec<(usize, usize)> {
    let graph = &kernel.graph;
    let axes = graph.signature.params.iter().enumerate().flat_map(|(position, param)| {
        let shape = match param.kind {
            ParamKind::Tensor(id) => &graph[id].shape[usize::from(graph[id].kind != ValueKind::Tensor)..],
            _ => &[],
        };
        (0..shape.len()).filter(move |&axis| graph.show(shape[axis]) == name).map(move |axis| (position, axis))
    });
    axes.collect()
}

/// The least size of the axes that the elements of the parameter at `position` index as they are, if there are any.
pub fn indexed_size(call: &Call<Vec<Tensor>>, position: usize) -> Result<Option<usize>, Error> {
    let (graph, bound) = (&call.request.kernel.graph, call.request.bind()?);
    let ParamKind::Tensor(indices) = graph.signature.params[position].kind else { return Ok(None) };
    let (exprs, mut places) = (&graph.exprs, vec![]);
    for value in graph.live() {
        let definition = &graph[value].definition;
        places.extend(definition.scattered().iter().flat_map(|it| it.0).map(|term| (value, &term.index)));
        for id in exprs.reachable(definition.roots()) {
            if let Op::Read(read) = exprs[id].op {
                places.push((read, &exprs[id].args));
            }
        }
    }
    let axes = places.into_iter().flat_map(|(value, index)| index.iter().zip(&graph[value].shape));
    let sizes = axes.filter(|&(&index, &size)| exprs[index].op == Op::Read(indices) && exprs.is_uniform(size));
    Ok(sizes.map(|(_, &size)| bound.bindings.evaluate(graph, size).to_i64().max(0) as usize).min())
}

/// What gives [`Call::explain`] later, when the arguments may be gone.
pub fn explainer(call: &Call<Vec<Tensor>>) -> Result<impl Fn() -> String + use<>, Error> {
    call.explainer()
}

/// Runs a call on the CPU, or queues it on a stream of a GPU. Gives the number of output tensors.
///
/// `create` is asked for each of those in order, and then for any workspace, as a row of bytes. During a long call
/// on the CPU, `is_interrupted` is asked on this thread ten times a second, and can end it with an error. Outputs
/// are row-major; with `channels_last`, the second axis of each that has one is innermost.
///
/// # Safety
/// Each new tensor is where the call runs, is aligned for its elements, and is the call's alone until it has run. A
/// stream is as for [`Call::launch_on`].
pub unsafe fn run(
    call: &Call<Vec<Tensor>>,
    gpu: Option<(&cuda::Device, *mut c_void)>,
    create: &mut Create,
    channels_last: bool,
    is_interrupted: &dyn Fn() -> bool,
) -> Result<usize, Error> {
    let (request, device) = (&call.request, gpu.map(|(device, _)| device.ordinal()));
    let mut bound = request.bind_data(device)?;
    let mut create = |dtype: DType, shape: &[usize], strides: &[isize]| match device {
        Some(_) => create(dtype, shape, strides),
        None => cpu::in_huge_pages(shape.iter().product::<usize>() * dtype.bytes(), || create(dtype, shape, strides)),
    };
    let output = |extent: &Extent| {
        let lay_out = if channels_last && extent.shape.len() > 1 { Layout::channels_last } else { Layout::row_major };
        let layout = lay_out(extent.dtype, 0, &extent.shape);
        Ok(Layout { device, address: create(layout.dtype, &layout.shape, &layout.strides)?, ..layout })
    };
    let outputs: Vec<_> = bound.outputs.iter().map(output).collect::<Result<_, Error>>()?;
    bound.place_new_outputs(outputs);
    let allocate = &mut |bytes| create(DType::U8, &[bytes], &[1]);
    match gpu {
        Some((device, stream)) => request.launch_in(device, stream, &mut bound, allocate)?,
        None => request.run_in(&mut bound, &cpu::Interrupt::new(is_interrupted), allocate)?,
    }
    Ok(bound.outputs.len())
}
