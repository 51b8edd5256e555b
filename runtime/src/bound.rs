//! A call whose arguments fit its kernel: all that a launch is told.

use std::collections::BTreeMap;
use std::ops::Range;

use gatherfuse_ir::interpret::Bindings;
use gatherfuse_ir::{DType, Graph, Scalar, ValueId, ValueKind};
use gatherfuse_routines::Width;
use gatherfuse_schedule::Report;
use gatherfuse_schedule::loops::Input;

use crate::float_mode::DefaultFloatMode;
use crate::view::Layout;

/// The most elements in a tensor, not counting its empty axes. No sum or product of offsets can then overflow.
pub(crate) const MAX_ELEMENTS: u128 = 1 << 48;

pub(crate) fn is_too_large(shape: &[usize]) -> bool {
    shape.iter().fold(1, |count: u128, &size| count.saturating_mul(size.max(1) as u128)) > MAX_ELEMENTS
}

/// The element type and shape of a value, or of one tensor of a list.
#[derive(Clone, Debug)]
pub(crate) struct Extent {
    pub value: ValueId,
    pub dtype: DType,
    pub shape: Vec<usize>,
}

impl Extent {
    pub fn of(graph: &Graph, bindings: &Bindings, value: ValueId) -> Extent {
        let shape = bindings.shape(graph, value).into_iter().map(|size| size.max(0) as usize).collect();
        Extent { value, dtype: graph[value].element.resolve(&bindings.dtypes), shape }
    }

    pub fn bytes(&self) -> u128 {
        self.shape.iter().fold(self.dtype.bytes() as u128, |bytes, &size| bytes.saturating_mul(size as u128))
    }
}

/// The most threads that a call may be given.
pub const MAX_THREADS: usize = 1024;

/// What a call may spend.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Resources {
    /// On a CPU.
    pub threads: usize,
    pub width: Width,
    /// The bytes that a GPU's schedule may fill with tables. They are the same on every GPU, as they place the cuts in a sum.
    pub table_budget: usize,
    /// The most bytes of workspace, past which running is an error.
    pub workspace_limit: Option<usize>,
}

impl Resources {
    pub const SERIAL: Resources =
        Resources { threads: 1, width: Width::Portable, table_budget: 112 << 20, workspace_limit: None };
}

/// The addresses that a host part may ask for, besides those of tensors.
#[derive(Clone, Copy, Default)]
pub(crate) struct Addresses {
    pub inter_launch: usize,
    pub status: usize,
    /// Where the words of [`Bound::tables`] are.
    pub tables: usize,
}

pub(crate) struct Bound {
    pub bindings: Bindings,
    /// By value, one for each tensor: the inputs that came with data, and later the outputs and intermediates.
    layouts: Vec<Vec<Layout>>,
    pub numbers: BTreeMap<ValueId, Vec<Scalar>>,
    /// The first word of each list's table.
    starts: BTreeMap<ValueId, usize>,
    pub table_words: usize,
    /// Each tensor of each output.
    pub outputs: Vec<Extent>,
    /// Whether they have been allocated for this call, with no gaps.
    are_outputs_new: bool,
    pub resources: Resources,
    /// Options are rounded, constants folded and code run while this is held.
    _float_mode: DefaultFloatMode,
}

impl Bound {
    pub fn new(
        graph: &Graph,
        bindings: Bindings,
        numbers: BTreeMap<ValueId, Vec<Scalar>>,
        float_mode: DefaultFloatMode,
    ) -> Bound {
        let tensors = graph.signature.inputs().chain(graph.signature.outputs.iter().copied());
        let lists = tensors.filter(|&id| graph[id].kind == ValueKind::List).chain(numbers.keys().copied());
        let (mut starts, mut table_words) = (BTreeMap::new(), 0);
        for id in lists {
            starts.insert(id, table_words);
            table_words += bindings.shape(graph, id)[0] as usize * graph[id].shape.len();
        }
        let layouts = vec![vec![]; graph.value_count()];
        Bound {
            bindings,
            layouts,
            numbers,
            starts,
            table_words,
            outputs: vec![],
            are_outputs_new: false,
            resources: Resources::SERIAL,
            _float_mode: float_mode,
        }
    }

    pub fn layouts(&self, id: ValueId) -> &[Layout] {
        self.layouts.get(id.index()).map_or(&[], Vec::as_slice)
    }

    /// Whether the elements of an input adjoin along an axis, if it came with strides. Of a list, the first tensor's.
    ///
    /// No other value has a place when a call is planned, and a plan must be for the variant that runs.
    pub fn adjoins(&self, id: ValueId, dim: usize) -> Option<bool> {
        let layout = self.layouts(id).first().filter(|_| self.outputs.iter().all(|output| output.value != id))?;
        Some(layout.strides[dim.checked_sub(usize::from(self.starts.contains_key(&id)))?] == 1)
    }

    /// Gives a value its memory, or a list its next tensor.
    pub fn place(&mut self, id: ValueId, layout: Layout) {
        self.layouts.resize_with(self.layouts.len().max(id.index() + 1), Vec::new);
        self.layouts[id.index()].push(layout);
    }

    /// Takes a layout for each of `outputs`.
    pub fn place_outputs(&mut self, layouts: impl IntoIterator<Item = Layout>) {
        self.outputs.iter().zip(layouts).for_each(|(extent, layout)| self.layouts[extent.value.index()].push(layout));
    }

    /// The same, for outputs that have just been allocated.
    pub fn place_new_outputs(&mut self, layouts: impl IntoIterator<Item = Layout>) {
        self.place_outputs(layouts);
        self.are_outputs_new = true;
    }

    /// The addresses that each of those spans.
    pub fn new_outputs(&self) -> impl Iterator<Item = Range<usize>> {
        let lists = self.outputs.chunk_by(|a, b| a.value == b.value).filter(|_| self.are_outputs_new);
        let each = lists.flat_map(|list| list.iter().zip(self.layouts(list[0].value)));
        each.map(|(extent, layout)| layout.address..layout.address + extent.bytes() as usize)
    }

    /// Parts one thing for each of `outputs` into those of each of the kernel's own.
    pub fn by_output<T>(&self, things: impl IntoIterator<Item = T>) -> Vec<Vec<T>> {
        let mut things = things.into_iter();
        self.outputs
            .chunk_by(|a, b| a.value == b.value)
            .map(|list| things.by_ref().take(list.len()).collect())
            .collect()
    }

    /// Takes the paddings that a preflight has measured.
    pub fn set_paddings(&mut self, report: &Report, words: &[u64]) {
        report.paddings(words).for_each(|(symbol, size)| self.bindings.symbols[symbol] = Scalar::I64(size));
    }

    /// The lists as generated code reads them: a word for each number, and the address and strides of each tensor.
    pub fn tables(&self) -> Vec<u64> {
        let mut words = vec![0; self.table_words];
        for (id, &start) in &self.starts {
            let numbers = self.numbers.get(id).into_iter().flatten().map(|number| number.to_bits());
            let rows = self.layouts(*id).iter().flat_map(|layout| {
                let strides = (0..layout.shape.len()).map(|dim| layout.byte_stride(dim) as u64);
                [layout.address as u64].into_iter().chain(strides)
            });
            words[start..].iter_mut().zip(numbers.chain(rows)).for_each(|(word, value)| *word = value);
        }
        words
    }

    /// The answer to one question of a kernel's host part. A tensor that has no place yet is at 0.
    pub fn answer(&self, input: Input, addresses: Addresses) -> Scalar {
        Scalar::I64(match input {
            Input::Symbol(symbol) => return self.bindings.symbols[symbol],
            Input::Address(id) if let Some(start) = self.starts.get(&id) => (addresses.tables + 8 * start) as i64,
            Input::Stride(id, _) if self.numbers.contains_key(&id) => 8,
            Input::Address(id) => self.layouts(id).first().map_or(0, |layout| layout.address as i64),
            Input::Stride(id, dim) => self.layouts(id).first().map_or(0, |layout| layout.byte_stride(dim)),
            Input::Threads => self.resources.threads as i64,
            Input::InterLaunch => addresses.inter_launch as i64,
            Input::Status => addresses.status as i64,
            Input::WorkspaceBudget => self.resources.table_budget as i64,
            // A program answers this itself when it runs, and no size of memory depends on it.
            Input::Round(_) => 0,
            // So it does this, and measures the last chunk too.
            Input::Chunk => 0,
            Input::Word(_) => unreachable!("only an upload asks for a word"),
        })
    }
}
