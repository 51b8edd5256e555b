//! Runs a call in the reference interpreter, on the same views as compiled code.

use gatherfuse_ir::schedule::with_limits;
use gatherfuse_ir::{Graph, Scalar, ValueId, interpret};
use ndarray::Dimension;

use crate::Element;
use crate::bind::Bound;
use crate::element::with_element;
use crate::view::Layout;

pub(crate) fn run(graph: &Graph, bound: &Bound) -> Result<(), String> {
    let layout = |id| bound.layout(id).expect("every tensor that is read or written has its place");
    let input = |id: ValueId, index: &[i64]| with_element!(layout(id).dtype, read(layout(id), index));
    let results = interpret::run(&with_limits(graph), &bound.bindings, &input)?;
    for (&id, elements) in graph.signature.outputs.iter().zip(results) {
        for (index, element) in ndarray::indices(layout(id).shape.as_slice()).into_iter().zip(elements) {
            let index: Vec<_> = index.slice().iter().map(|&position| position as i64).collect();
            with_element!(layout(id).dtype, write(layout(id), &index, element));
        }
    }
    Ok(())
}

fn locate<T>(layout: &Layout, index: &[i64]) -> *mut T {
    assert!(index.iter().zip(&layout.shape).all(|(&position, &size)| (0..size as i64).contains(&position)));
    let offset = index.iter().zip(&layout.strides).map(|(&position, stride)| position as isize * stride).sum();
    std::ptr::with_exposed_provenance_mut::<T>(layout.address).wrapping_offset(offset)
}

fn read<T: Element>(layout: &Layout, index: &[i64]) -> Scalar {
    // SAFETY: the index is in the shape of a view that the call borrows.
    unsafe { locate::<T>(layout, index).read() }.widen()
}

fn write<T: Element>(layout: &Layout, index: &[i64], value: Scalar) {
    // SAFETY: the index is in the shape of an output, which the call has to itself.
    unsafe { locate::<T>(layout, index).write(T::narrow(value)) }
}
