//! Allocates outputs and workspaces: fallibly, without filling them, and in huge pages where the system offers those.

use ndarray::ArrayD;

use super::pages::in_huge_pages;
use crate::bound::Extent;
use crate::element::with_element;
use crate::view::Layout;
use crate::{Element, Error, Tensor};

/// An empty vector with room for `count` elements.
pub(crate) fn reserve<T>(count: usize, purpose: &str) -> Result<Vec<T>, Error> {
    let mut memory = Vec::<T>::new();
    let bytes = count as u128 * size_of::<T>() as u128;
    in_huge_pages(bytes as usize, || memory.try_reserve_exact(count).map(|()| memory.as_ptr().addr()))
        .map_err(|_| Error::Allocation { bytes, purpose: purpose.to_owned() })?;
    Ok(memory)
}

/// An output that has its memory but not yet its elements.
pub(crate) struct Uninitialised {
    pub layout: Layout,
    finish: Box<dyn FnOnce() -> Tensor>,
}

impl Uninitialised {
    pub fn new(extent: &Extent, name: &str) -> Result<Uninitialised, Error> {
        with_element!(extent.dtype, allocate(&extent.shape, name))
    }

    /// # Safety
    /// Every element of the layout has been written.
    pub unsafe fn assume_written(self) -> Tensor {
        (self.finish)()
    }
}

fn allocate<T: Element>(shape: &[usize], name: &str) -> Result<Uninitialised, Error> {
    let (count, shape) = (shape.iter().product(), shape.to_vec());
    let mut elements = reserve::<T>(count, &format!("`{name}`"))?;
    let layout = Layout::row_major(T::DTYPE, elements.as_mut_ptr().expose_provenance(), &shape);
    let finish = move || {
        // SAFETY: only `assume_written` calls this.
        unsafe { elements.set_len(count) };
        ArrayD::from_shape_vec(shape, elements).expect("the count is the shape's").into()
    };
    Ok(Uninitialised { layout, finish: Box::new(finish) })
}
