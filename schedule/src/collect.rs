//! The step that ends each chunk, which both targets share: an element of the chunk's own value goes to the whole one.

use crate::lower::Lowering;
use crate::reduce::Fold;
use gatherfuse_ir::{Definition, ValueId};

/// At the current positions of the axes.
pub(crate) fn collect_element(lowering: &Lowering, value: ValueId) {
    let Definition::Collected(collected) = &lowering.graph[value].definition else { unreachable!("it is collected") };
    let (b, whole, part) = (lowering.b, lowering.tensor(value), lowering.value(collected.part));
    let address = whole.element(&lowering.values(&collected.index));
    let store = |element| b.store(whole.dtype, address, 0, element);
    match collected.joiner {
        None => store(part),
        Some(joiner) => {
            let join = || store(joiner.join(b.load(whole.dtype, address, 0), part));
            b.branch(lowering.value(collected.start).eq(0), || store(part), join)
        }
    }
}
