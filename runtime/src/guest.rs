//! For bindings to a framework that owns all memory. `gatherfuse` does not re-export this.

use std::ffi::c_void;

use gatherfuse_ir::{DType, Graph};

use crate::view::Layout;
use crate::{Call, Error, Kernel, Tensor, cpu, cuda};

/// Gives the address of this many new bytes.
pub type Allocate<'a> = dyn FnMut(usize) -> Result<usize, Error> + 'a;

/// The graph of a kernel, whose signature has each shape as an expression.
pub fn graph(kernel: &Kernel) -> &Graph {
    &kernel.graph
}

/// Runs a call on the CPU, or queues it on a stream of a GPU. Gives the element type and the shape of each output.
///
/// `allocate` is asked for each row-major output tensor in order, and then for any workspace.
///
/// # Safety
/// Each allocation is where the call runs, is aligned for any element, and is the call's alone until it has run. A
/// stream is as for [`Call::launch_on`].
pub unsafe fn run(
    call: &Call<Vec<Tensor>>,
    gpu: Option<(&cuda::Device, *mut c_void)>,
    allocate: &mut Allocate,
) -> Result<Vec<(DType, Vec<usize>)>, Error> {
    let (request, device) = (&call.request, gpu.map(|(device, _)| device.ordinal()));
    let mut bound = request.bind_data(device)?;
    let mut allocate = |bytes| {
        let address = allocate(bytes)?;
        if device.is_none() {
            cpu::advise_huge_pages(std::ptr::with_exposed_provenance_mut(address), bytes);
        }
        Ok(address)
    };
    let outputs = bound.outputs.iter().map(|extent| {
        let address = allocate(extent.bytes() as usize)?;
        Ok(Layout { device, ..Layout::row_major(extent.dtype, address, &extent.shape) })
    });
    let outputs: Vec<_> = outputs.collect::<Result<_, Error>>()?;
    bound.place_outputs(outputs);
    let extents = bound.outputs.iter().map(|extent| (extent.dtype, extent.shape.clone())).collect();
    match gpu {
        Some((device, stream)) => cuda::launch_in(request, device, stream.cast(), &mut bound, &mut allocate)?,
        None => cpu::run_in(request, &mut bound, &mut allocate)?,
    }
    Ok(extents)
}
