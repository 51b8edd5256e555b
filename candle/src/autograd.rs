//! Puts a call in candle's graph, whose custom nodes have at most three inputs and one result.
//!
//! The tensors that want gradients are joined by a chain of *links*, each of which takes the link before it and one
//! tensor. The last link's result is a [`Pack`] of outputs, and the others' a scalar that means nothing. So a backward pass
//! comes to the last link first. That runs the generated backward once, and leaves each link its gradient.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, ThreadId};

use candle_core::backend::BackendStorage;
use candle_core::op::BackpropOp;
use candle_core::{CpuStorage, CudaStorage, CustomOp2, DType, Layout, Result, Shape, Storage, Tensor, bail};
use gatherfuse::{Kernel, ParamKind};
use gatherfuse_runtime::interop;

use crate::argument::Argument;
use crate::launch::{self, Pack};

/// The positions that a search keeps have 32 bits.
const MAX_SEARCHED_ELEMENTS: usize = 1 << 31;

/// Runs a kernel that has all its arguments.
pub(crate) fn call(kernel: &'static Kernel, mut arguments: Vec<Argument>) -> Result<Vec<Tensor>> {
    let tensors = |position: usize| arguments[position].tensors();
    let wanted = Vec::from_iter(kernel.differentiable().filter(|&position| tensors(position).any(wants_gradient)));
    let can_keep = || kernel.differentiable().flat_map(tensors).all(|it| it.elem_count() <= MAX_SEARCHED_ELEMENTS);
    let runs = (!wanted.is_empty() && can_keep()).then(|| kernel.keeping()).flatten().unwrap_or(kernel);
    let lengths = interop::lists_like_outputs(kernel).map(|list| list.map(|position| tensors(position).count()));
    let lengths = Vec::from_iter(lengths);
    let count = lengths.iter().map(|length| length.unwrap_or(1)).sum();

    let packs = launch::run(runs, &arguments, if wanted.is_empty() { 0 } else { count })?;
    let mut outputs = vec![None; packs.iter().map(|(pack, _)| pack.members.len()).sum()];
    let (tracked, plain): (Vec<_>, Vec<_>) = packs.into_iter().partition(|(pack, _)| pack.is_tracked);
    for (pack, storage) in plain {
        pack.unpack(&Tensor::from_storage(storage, pack.shape(), BackpropOp::none(), false), &mut outputs)?;
    }
    arguments.extend(outputs.drain(count..).flatten().map(Argument::Tensor));
    let packs = tracked.iter().map(|(pack, _)| pack.clone()).collect();
    let record = Arc::new(Record { kernel: runs, arguments, wanted, lengths, packs });
    for (position, (pack, storage)) in tracked.into_iter().enumerate() {
        pack.unpack(&chain(&record, position, storage)?, &mut outputs)?;
    }
    Ok(outputs.into_iter().flatten().collect())
}

fn wants_gradient(tensor: &Tensor) -> bool {
    tensor.track_op() && tensor.dtype().is_float()
}

/// What a call's backward needs.
struct Record {
    kernel: &'static Kernel,
    /// Then what the kernel kept.
    arguments: Vec<Argument>,
    /// The parameters that have a tensor that wants a gradient.
    wanted: Vec<usize>,
    /// Of each output that is a list.
    lengths: Vec<Option<usize>>,
    packs: Vec<Pack>,
}

impl Record {
    fn inputs(&self) -> impl Iterator<Item = &Tensor> {
        self.wanted.iter().flat_map(|&position| self.arguments[position].tensors())
    }

    /// One for each of the [inputs](Self::inputs), from the gradient of one pack. Those of several packs add up.
    fn gradients(&self, pack: usize, gradient: &Tensor) -> Result<Vec<Tensor>> {
        let Some(backward) = self.kernel.backward_for(&self.wanted) else {
            bail!("this derivative of {} is past the compiler's limits", self.kernel.name())
        };
        let mut incoming = vec![None; self.lengths.iter().map(|length| length.unwrap_or(1)).sum()];
        for other in &self.packs {
            for (position, shape) in other.members.iter().filter(|_| other.dtype != gradient.dtype()) {
                incoming[*position] = Some(Tensor::zeros((), other.dtype, gradient.device())?.broadcast_as(shape)?);
            }
        }
        self.packs[pack].unpack(gradient, &mut incoming)?;
        let seeds = backward.params().iter().map_while(|param| {
            let kind = if let ParamKind::List(kind) = &param.kind { kind } else { &param.kind };
            let ParamKind::Tensor { gradient_of: Some(output), .. } = *kind else { return None };
            let start = self.lengths[..output].iter().map(|length| length.unwrap_or(1)).sum();
            let mut tensors = incoming[start..].iter().flatten().map(Argument::from);
            match self.lengths[output] {
                Some(length) => Some(Argument::List(tensors.take(length).collect())),
                None => tensors.next(),
            }
        });
        call(backward, seeds.chain(self.arguments.iter().cloned()).collect())
    }
}

/// The tensor of one of a record's packs, behind its chain of links.
fn chain(record: &Arc<Record>, pack: usize, storage: Storage) -> Result<Tensor> {
    let inputs = Vec::from_iter(record.inputs().enumerate().filter(|(_, input)| wants_gradient(input)));
    let (&(last, last_input), earlier) = inputs.split_last().expect("some tensor wants a gradient");
    let (mut token, waiting) = (Tensor::zeros((), DType::F32, last_input.device())?, Arc::default());
    for &(input, tensor) in earlier {
        token = token.apply_op2(tensor, Link { input, waiting: Arc::clone(&waiting), end: None })?;
    }
    let end = End { record: record.clone(), pack, storage: Mutex::new(Some(storage)) };
    token.apply_op2(last_input, Link { input: last, waiting, end: Some(end) })
}

struct Link {
    /// The position of its tensor among the record's inputs.
    input: usize,
    /// The gradients that a chain's links have yet to take, in the pass of each thread.
    waiting: Arc<Mutex<HashMap<(ThreadId, usize), Tensor>>>,
    end: Option<End>,
}

/// What only the last link has.
struct End {
    record: Arc<Record>,
    pack: usize,
    /// The pack's, until candle asks for the link's result.
    storage: Mutex<Option<Storage>>,
}

impl Link {
    fn result(&self) -> Option<(Storage, Shape)> {
        let End { record, pack, storage } = self.end.as_ref()?;
        Some((storage.lock().unwrap_or_else(PoisonError::into_inner).take()?, record.packs[*pack].shape()))
    }
}

impl CustomOp2 for Link {
    fn name(&self) -> &'static str {
        "gatherfuse"
    }

    fn cpu_fwd(&self, token: &CpuStorage, layout: &Layout, _: &CpuStorage, _: &Layout) -> Result<(CpuStorage, Shape)> {
        match self.result() {
            Some((Storage::Cpu(storage), shape)) => Ok((storage, shape)),
            _ => Ok((token.try_clone(layout)?, layout.shape().clone())),
        }
    }

    fn cuda_fwd(
        &self,
        token: &CudaStorage,
        layout: &Layout,
        _: &CudaStorage,
        _: &Layout,
    ) -> Result<(CudaStorage, Shape)> {
        match self.result() {
            Some((Storage::Cuda(storage), shape)) => Ok((storage, shape)),
            _ => Ok((token.try_clone(layout)?, layout.shape().clone())),
        }
    }

    fn bwd(
        &self,
        token: &Tensor,
        _: &Tensor,
        _: &Tensor,
        gradient: &Tensor,
    ) -> Result<(Option<Tensor>, Option<Tensor>)> {
        let (thread, mut found) = (thread::current().id(), vec![]);
        if let Some(End { record, pack, .. }) = &self.end {
            let all = record.gradients(*pack, gradient)?.into_iter().zip(record.inputs()).enumerate();
            found.extend(all.filter(|(_, (_, input))| wants_gradient(input)).map(|(at, (it, _))| ((thread, at), it)));
        }
        let mut waiting = self.waiting.lock().unwrap_or_else(PoisonError::into_inner);
        waiting.extend(found);
        // candle requires a gradient for every node that it tracks.
        Ok((token.track_op().then(|| token.detach()), waiting.remove(&(thread, self.input))))
    }
}
