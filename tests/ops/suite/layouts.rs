//! Tensors with the same elements and different strides.

use gatherfuse::ndarray::{ArrayD, Slice};
use gatherfuse::{Arg, DType, Element, Tensor, View, ViewMut, bf16, f16};

use super::support::{Values, tensor, values};

/// What surrounds a view. Reading it would spoil a result, and no float that a test computes equals it.
const FILLER: f64 = 1024.0;

#[derive(Clone, Copy, Debug)]
pub enum Layout {
    RowMajor,
    ChannelsLast,
    ColumnMajor,
    /// Row-major, with a margin around every axis.
    Cropped,
    CroppedChannelsLast,
    /// Every other element of every axis.
    Stepped,
    /// Every stride is negative.
    Reversed,
}

use Layout::*;

pub const LAYOUTS: [Layout; 7] = [RowMajor, ChannelsLast, ColumnMajor, Cropped, CroppedChannelsLast, Stepped, Reversed];

impl Layout {
    /// An array full of the filler, that is large enough for a view of `shape`.
    fn storage<T: Element>(self, shape: &[usize]) -> ArrayD<T> {
        let mut order: Vec<_> = (0..shape.len()).collect();
        match self {
            ChannelsLast | CroppedChannelsLast if shape.len() > 1 => order[1..].rotate_left(1),
            ColumnMajor => order.reverse(),
            _ => {}
        }
        let size = |&dim: &usize| match self {
            Cropped | CroppedChannelsLast => shape[dim] + 2,
            Stepped => 2 * shape[dim],
            _ => shape[dim],
        };
        let storage = tensor(&Values::from_elem(order.iter().map(size).collect::<Vec<_>>(), FILLER), T::DTYPE);
        let mut inverse: Vec<_> = (0..shape.len()).collect();
        inverse.sort_by_key(|&position| order[position]);
        storage.into_array().unwrap().permuted_axes(inverse)
    }

    /// The part of each axis of the storage that the view takes.
    fn slice(self) -> Slice {
        match self {
            Cropped | CroppedChannelsLast => Slice::new(1, Some(-1), 1),
            Stepped => Slice::new(1, None, 2),
            Reversed => Slice::new(0, None, -1),
            _ => Slice::from(..),
        }
    }
}

/// A tensor of any element type, in a layout.
pub struct Laid(Layout, Box<dyn Storage>);

impl Laid {
    pub fn new(layout: Layout, tensor: &Tensor) -> Laid {
        fn holding<T: Element>(layout: Layout, tensor: &Tensor) -> Box<dyn Storage> {
            let mut storage = layout.storage::<T>(tensor.shape());
            storage.slice_each_axis_mut(|_| layout.slice()).assign(tensor.as_array().unwrap());
            Box::new(storage)
        }
        let holding = match tensor.dtype() {
            DType::F16 => holding::<f16>,
            DType::BF16 => holding::<bf16>,
            DType::F32 => holding::<f32>,
            DType::F64 => holding::<f64>,
            DType::U8 => holding::<u8>,
            DType::U16 => holding::<u16>,
            DType::U32 => holding::<u32>,
            DType::U64 => holding::<u64>,
            DType::I8 => holding::<i8>,
            DType::I16 => holding::<i16>,
            DType::I32 => holding::<i32>,
            DType::I64 => holding::<i64>,
            DType::Bool => holding::<bool>,
        };
        Laid(layout, holding(layout, tensor))
    }

    /// The same type, shape and layout, with the filler in every element.
    pub fn blank(&self) -> Laid {
        Laid(self.0, self.1.blank(self.0))
    }

    pub fn arg(&self) -> Arg<'_> {
        self.1.input(self.0.slice())
    }

    pub fn view_mut(&mut self) -> ViewMut<'_> {
        self.1.output(self.0.slice())
    }

    /// Its elements, and what surrounds them.
    pub fn storage(&self) -> Values {
        self.1.values()
    }
}

trait Storage {
    fn blank(&self, layout: Layout) -> Box<dyn Storage>;
    fn input(&self, slice: Slice) -> Arg<'_>;
    fn output(&mut self, slice: Slice) -> ViewMut<'_>;
    fn values(&self) -> Values;
}

impl<T: Element> Storage for ArrayD<T> {
    fn blank(&self, layout: Layout) -> Box<dyn Storage> {
        Box::new(layout.storage::<T>(self.slice_each_axis(|_| layout.slice()).shape()))
    }

    fn input(&self, slice: Slice) -> Arg<'_> {
        View::from(self.slice_each_axis(|_| slice)).into()
    }

    fn output(&mut self, slice: Slice) -> ViewMut<'_> {
        self.slice_each_axis_mut(|_| slice).into()
    }

    fn values(&self) -> Values {
        values(&self.clone().into())
    }
}
