//! Runs a call in the reference interpreter, on the same views as compiled code.

use gatherfuse_ir::{DType, Graph, Scalar, ValueId, ValueKind, interpret};
use gatherfuse_schedule::with_limits;
use ndarray::Dimension;

use crate::Element;
use crate::bound::Bound;
use crate::element::with_element;
use crate::view::Layout;

pub(crate) fn run(graph: &Graph, bound: &Bound) -> Result<(), String> {
    let input = |id: ValueId, index: &[i64]| {
        let (layout, index) = match graph[id].kind {
            ValueKind::Numbers => return bound.numbers[&id][index[0] as usize],
            ValueKind::List => (&bound.layouts(id)[index[0] as usize], &index[1..]),
            ValueKind::Tensor => (&bound.layouts(id)[0], index),
        };
        match layout.dtype {
            // Any byte but 0 is true, and a Rust `bool` may hold only 0 or 1.
            DType::Bool => Scalar::Bool(read::<u8>(layout, index).is_true()),
            dtype => with_element!(dtype, read(layout, index)),
        }
    };
    let results = interpret::run(&with_limits(graph), &bound.bindings, &input)?;
    for (&id, elements) in graph.signature.outputs.iter().zip(results) {
        let padded = bound.bindings.shape(graph, id).split_off(usize::from(graph[id].kind == ValueKind::List));
        for (entry, layout) in (0..).zip(bound.layouts(id)) {
            for index in ndarray::indices(layout.shape.as_slice()) {
                let index: Vec<_> = index.slice().iter().map(|&position| position as i64).collect();
                let place = index.iter().zip(&padded).fold(entry, |place, (position, size)| place * size + position);
                with_element!(layout.dtype, write(layout, &index, elements[place as usize]));
            }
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
