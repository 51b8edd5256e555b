//! Runs one call in one mode, with a new layout for every tensor.

use std::sync::LazyLock;

use fastrand::Rng;
use gatherfuse::cuda::{self, Device};
use gatherfuse::{Arg, Error, Kernel, View, ViewMut};
use gatherfuse_runtime::testing::{Width, with_table_budget, with_width};

use crate::data::{Argument, Data};
use crate::placed::Placed;

const BUDGET: usize = 1 << 28;

static DEVICE: LazyLock<Device> = LazyLock::new(|| {
    if std::env::var_os("GATHERFUSE_TEST_GPU").is_none() {
        gatherfuse_cuda_stand_in::install();
    }
    Device::new(0).unwrap()
});

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Interpreted,
    Fused {
        threads: usize,
    },
    /// On one thread, with no routines.
    Portable,
    Unfused,
    /// With so many bytes for its tables. In few, a scatter takes several rounds.
    Cuda {
        table_budget: usize,
    },
    CudaUnfused,
}

/// A tensor where a call finds it. On a device that is a copy of all the memory that it spans.
struct Resident {
    placed: Placed,
    copy: Option<cuda::Tensor<u8>>,
    address: usize,
}

impl Resident {
    fn new(mut placed: Placed, device: Option<&Device>) -> Resident {
        let bytes = placed.memory.bytes();
        let copy = device.map(|device| device.upload(View::new(bytes, &[bytes.len()]).unwrap()).unwrap());
        let start = copy.as_ref().map_or(bytes.as_mut_ptr().expose_provenance(), |copy| copy.address());
        Resident { address: start + placed.first, placed, copy }
    }

    fn arg(&self) -> Arg<'_> {
        let Placed { dtype, shape, strides, .. } = &self.placed;
        // SAFETY: the memory spans every index, and stays borrowed.
        unsafe { View::from_raw(self.copy.as_ref().map(|_| 0), *dtype, self.address, shape, strides) }.unwrap().into()
    }

    fn view_mut(&mut self) -> ViewMut<'_> {
        let Placed { dtype, shape, strides, .. } = &self.placed;
        // SAFETY: as for `arg`.
        unsafe { ViewMut::from_raw(self.copy.as_ref().map(|_| 0), *dtype, self.address, shape, strides) }.unwrap()
    }

    fn into_data(mut self) -> Data {
        if let Some(copy) = self.copy {
            self.placed.memory.bytes().copy_from_slice(copy.download().unwrap().as_slice().unwrap());
        }
        self.placed.into_data()
    }
}

/// Whether a GPU takes less workspace in `table_budget` than it otherwise would.
pub fn is_over_budget(kernel: &Kernel, arguments: &[Argument], table_budget: usize) -> bool {
    let args = shapes(arguments);
    let bytes =
        |table_budget| with_table_budget(kernel.call(args.clone()), table_budget).plan_cuda().unwrap().workspace_bytes;
    bytes(table_budget) < bytes(usize::MAX)
}

/// The plan for the arguments' own sizes.
pub fn explanation(kernel: &Kernel, arguments: &[Argument]) -> String {
    kernel.call(shapes(arguments)).explain().unwrap()
}

fn shapes(arguments: &[Argument]) -> Vec<Arg<'static>> {
    let shape = |data: &Data| Arg::Shape(data.dtype, data.shape.clone());
    Vec::from_iter(arguments.iter().map(|argument| match argument {
        Argument::Tensor(tensor) => shape(tensor),
        Argument::List(tensors) => Arg::List(tensors.iter().map(shape).collect()),
        Argument::Option(option) => option.clone(),
    }))
}

pub fn run(kernel: &Kernel, arguments: &[Argument], mode: Mode, rng: &mut Rng) -> Result<Vec<Data>, Error> {
    let device = matches!(mode, Mode::Cuda { .. } | Mode::CudaUnfused).then(|| &*DEVICE);
    let tensors = arguments.iter().flat_map(Argument::tensors);
    let inputs: Vec<_> = tensors.map(|data| Resident::new(Placed::holding(data, rng), device)).collect();
    let mut views = inputs.iter().map(Resident::arg);
    let call = kernel.call(arguments.iter().map(|argument| match argument {
        Argument::Tensor(_) => views.next().unwrap(),
        Argument::List(tensors) => Arg::List(views.by_ref().take(tensors.len()).collect()),
        Argument::Option(option) => option.clone(),
    }));
    let blank = |(dtype, shape)| Resident::new(Placed::blank(dtype, shape, rng), device);
    let mut outputs: Vec<_> = call.output_shapes()?.into_iter().map(blank).collect();
    let call = match mode {
        Mode::Interpreted => call.interpreted(),
        Mode::Fused { threads } => call.threads(threads),
        Mode::Portable => with_width(call.threads(1), Width::Portable),
        Mode::Unfused | Mode::CudaUnfused => call.threads(2).unfused(BUDGET),
        Mode::Cuda { table_budget } => with_table_budget(call, table_budget),
    };
    let views = outputs.iter_mut().map(Resident::view_mut);
    match device {
        Some(device) => call.launch_into(device, views).and_then(|()| device.check())?,
        None => call.run_into(views)?,
    }
    Ok(outputs.into_iter().map(Resident::into_data).collect())
}
