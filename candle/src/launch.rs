//! Runs a kernel on candle's tensors where they lie, into candle's storage.

use std::sync::LazyLock;

use candle_core::{DType, Device, Error, Result, Shape, Storage, Tensor, bail};
use gatherfuse::Kernel;
use gatherfuse_runtime::interop;

use crate::argument::Argument;
use crate::memory::{self, Allocation};
use crate::views::arg;

static THREADS: LazyLock<usize> = LazyLock::new(|| candle_core::utils::get_num_threads().min(interop::MAX_THREADS));

/// Outputs that lie end to end in one storage, as a node of candle's graph has one result.
#[derive(Clone)]
pub(crate) struct Pack {
    pub dtype: DType,
    /// Whether gradients flow through it.
    pub is_tracked: bool,
    /// Each one's position among the output tensors, and its shape.
    pub members: Vec<(usize, Shape)>,
}

impl Pack {
    fn count(&self) -> usize {
        self.members.iter().map(|(_, shape)| shape.elem_count()).sum()
    }

    pub fn shape(&self) -> Shape {
        if let [(_, only)] = &self.members[..] { only.clone() } else { self.count().into() }
    }

    /// Puts a view of each member of `whole` in its place among `outputs`.
    pub fn unpack(&self, whole: &Tensor, outputs: &mut [Option<Tensor>]) -> Result<()> {
        let mut start = 0;
        for (position, shape) in &self.members {
            let is_alone = self.members.len() == 1;
            let member =
                if is_alone { whole.clone() } else { whole.narrow(0, start, shape.elem_count())?.reshape(shape)? };
            (outputs[*position], start) = (Some(member), start + shape.elem_count());
        }
        Ok(())
    }
}

/// The device of all the tensors, if kernels run on it.
pub(crate) fn device<'a>(kernel: &Kernel, arguments: &'a [Argument]) -> Result<&'a Device> {
    let named = kernel.params().iter().zip(arguments);
    let mut tensors = named.flat_map(|(param, argument)| argument.tensors().map(|it| (&param.name, it.device())));
    let (kernel, Some((first, device))) = (kernel.name(), tensors.next()) else { return Ok(&Device::Cpu) };
    if let Some((name, other)) = tensors.find(|(_, other)| !other.same_device(device)) {
        bail!("{kernel}: `{name}` is on {:?}, but `{first}` is on {:?}", other.location(), device.location())
    }
    match device {
        Device::Cuda(_) if !cfg!(feature = "cuda") => {
            bail!("{kernel}: `{first}` is on a GPU, which needs the `cuda` feature of gatherfuse-candle")
        }
        Device::Metal(_) => bail!("{kernel}: `{first}` is on Metal, but kernels run only on the CPU and on CUDA"),
        _ => Ok(device),
    }
}

/// Runs the kernel. Of its first `tracked` output tensors, the floats of each type share a pack.
pub(crate) fn run(kernel: &Kernel, arguments: &[Argument], tracked: usize) -> Result<Vec<(Pack, Storage)>> {
    let device = device(kernel, arguments)?;
    let locked = Vec::from_iter(arguments.iter().flat_map(Argument::tensors).map(Tensor::storage_and_layout));
    let mut storages = locked.iter().map(|(storage, layout)| (&**storage, *layout));
    let args = kernel.params().iter().zip(arguments).map(|(param, argument)| {
        arg(param, argument, &mut storages)
            .map_err(|problem| Error::msg(format!("{}: `{}` {problem}", kernel.name(), param.name)))
    });
    let call = kernel.call(args.collect::<Result<Vec<_>>>()?).threads(*THREADS);

    let packs = packs(kernel, call.output_shapes().map_err(Error::wrap)?, tracked)?;
    let allocations = packs.iter().map(|pack| Allocation::new(device, pack.dtype, pack.count()));
    let (allocations, mut addresses) = (allocations.collect::<Result<Vec<_>>>()?, vec![]);
    for (pack, &Allocation { mut address, .. }) in packs.iter().zip(&allocations) {
        for (position, shape) in &pack.members {
            addresses.push((*position, address));
            address += shape.elem_count() * pack.dtype.size_in_bytes();
        }
    }
    addresses.sort_unstable();
    let (mut addresses, mut workspace) = (addresses.into_iter(), None);
    let create = &mut |_, shape: &[usize], _: &[isize]| match addresses.next() {
        Some((_, address)) => Ok(address),
        None => match Allocation::new(device, DType::U8, shape[0]) {
            Ok(allocation) => Ok(workspace.insert(allocation).address),
            Err(_) => Err(gatherfuse::Error::Allocation { bytes: shape[0] as u128, purpose: "the workspace".into() }),
        },
    };
    let gpu = match device {
        #[cfg(feature = "cuda")]
        Device::Cuda(device) => Some(crate::cuda::queue(device)?),
        _ => None,
    };
    let queue = gpu.as_ref().map(|(device, stream)| (device, *stream));
    // SAFETY: the inputs are locked, and all else is new. On a GPU, candle frees each in the order of this stream.
    unsafe { interop::run(&call, queue, create, false, &|| false) }.map_err(Error::wrap)?;
    if gpu.is_some() {
        // Records the reads, now that they have been queued.
        locked.iter().try_for_each(|(storage, _)| memory::address(storage, storage.dtype()).map(drop))?;
    }
    // SAFETY: a run that succeeds writes every element of every output.
    Ok(packs.into_iter().zip(allocations.into_iter().map(|it| unsafe { it.assume_written() })).collect())
}

fn packs(kernel: &Kernel, outputs: Vec<(gatherfuse::DType, Vec<usize>)>, tracked: usize) -> Result<Vec<Pack>> {
    let mut packs = Vec::<Pack>::new();
    for (position, (ours, shape)) in outputs.into_iter().enumerate() {
        let Some(dtype) = memory::stored_as(ours) else { bail!("{} gives {ours}, which candle lacks", kernel.name()) };
        let (is_tracked, member) = (position < tracked && dtype.is_float(), (position, shape.into()));
        match packs.iter_mut().find(|pack| is_tracked && pack.dtype == dtype) {
            Some(pack) => pack.members.push(member),
            None => packs.push(Pack { dtype, is_tracked, members: vec![member] }),
        }
    }
    Ok(packs)
}
