//! Matches a call's arguments to a kernel's signature.

use gatherfuse_ir::interpret::Bindings;
use gatherfuse_ir::loops::Input;
use gatherfuse_ir::schedule::Report;
use gatherfuse_ir::{DType, Element, Graph, Op, ParamKind, Prim, Scalar, SymbolKind, ValueId};

use crate::view::Layout;
use crate::{Error, Tensor, View, cuda};

/// The most elements in a tensor, not counting its empty axes. No sum or product of offsets can then overflow.
pub(crate) const MAX_ELEMENTS: u128 = 1 << 48;

/// One argument of a call whose types are known only at run time.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Arg<'a> {
    /// A tensor.
    Tensor(View<'a>),
    /// A tensor without its elements: enough for a plan, and for a tensor that the kernel does not read.
    Shape(DType, Vec<usize>),
    /// A `Size`, or a list of them such as `[PH, PW]`.
    Sizes(Vec<usize>),
    /// An `i64` option.
    Int(i64),
    /// A float option.
    Float(f64),
    /// A `bool` option.
    Bool(bool),
}

impl<'a, T> From<View<'a, T>> for Arg<'a> {
    fn from(view: View<'a, T>) -> Arg<'a> {
        Arg::Tensor(View::of(view.layout))
    }
}

impl<'a> From<&'a Tensor> for Arg<'a> {
    fn from(tensor: &'a Tensor) -> Arg<'a> {
        Arg::Tensor(tensor.into())
    }
}

impl<'a, T> From<&'a cuda::Tensor<T>> for Arg<'a> {
    fn from(tensor: &'a cuda::Tensor<T>) -> Arg<'a> {
        View::from(tensor).into()
    }
}

/// The element type and shape of a value.
#[derive(Clone, Debug)]
pub(crate) struct Extent {
    pub dtype: DType,
    pub shape: Vec<usize>,
}

impl Extent {
    pub fn of(graph: &Graph, bindings: &Bindings, id: ValueId) -> Extent {
        let shape = bindings.shape(graph, id).into_iter().map(|size| size.max(0) as usize).collect();
        Extent { dtype: graph[id].element.resolve(&bindings.dtypes), shape }
    }

    pub fn bytes(&self) -> u128 {
        self.shape.iter().fold(self.dtype.bytes() as u128, |bytes, &size| bytes.saturating_mul(size as u128))
    }
}

pub(crate) fn is_too_large(shape: &[usize]) -> bool {
    shape.iter().fold(1, |count: u128, &size| count.saturating_mul(size.max(1) as u128)) > MAX_ELEMENTS
}

/// All that a launch is told.
pub(crate) struct Bound {
    pub bindings: Bindings,
    /// By value: the inputs that came with data, and later the outputs and intermediates.
    layouts: Vec<Option<Layout>>,
    pub outputs: Vec<Extent>,
}

pub(crate) fn bad_argument(graph: &Graph, name: &str, problem: impl Into<String>) -> Error {
    Error::Argument { kernel: graph.signature.name.clone(), name: name.to_owned(), problem: problem.into() }
}

impl Bound {
    pub fn new(graph: &Graph, args: &[Arg]) -> Result<Bound, Error> {
        let signature = &graph.signature;
        if args.len() != signature.params.len() {
            return Err(bad_argument(
                graph,
                "args",
                format!("has {} values for {} parameters", args.len(), signature.params.len()),
            ));
        }
        let mut binder = Binder {
            graph,
            dtypes: vec![None; signature.type_params.len()],
            symbols: vec![Scalar::I64(0); signature.symbols.len()],
            origins: vec![None; signature.symbols.len()],
        };
        let mut layouts = vec![None; graph.value_count()];
        let mut shapes = vec![];
        // By id, a backward's incoming gradient comes last, so it is the one blamed if it does not match the rest.
        let mut pairs: Vec<_> = signature.params.iter().zip(args).collect();
        pairs.sort_by_key(|(param, _)| if let ParamKind::Tensor(id) = param.kind { Some(id) } else { None });
        for (param, arg) in pairs {
            let outcome = match (&param.kind, arg) {
                (&ParamKind::Tensor(id), Arg::Tensor(View { layout, .. })) => {
                    layouts[id.index()] = Some(layout.clone());
                    shapes.push((id, &layout.shape));
                    binder.tensor(id, layout.dtype, &layout.shape)
                }
                (&ParamKind::Tensor(id), Arg::Shape(dtype, shape)) => {
                    shapes.push((id, shape));
                    binder.tensor(id, *dtype, shape)
                }
                (kind, arg) => binder.option(kind, arg),
            };
            outcome.map_err(|problem| bad_argument(graph, &param.name, problem))?;
        }

        let dtypes: Vec<_> =
            binder.dtypes.iter().map(|bound| bound.expect("each type parameter has an input").0).collect();
        let symbols = binder
            .symbols
            .iter()
            .zip(&signature.symbols)
            .map(|(value, symbol)| value.cast(symbol.ty().resolve(&dtypes)));
        let bindings = Bindings { symbols: symbols.collect(), dtypes };
        for (id, shape) in shapes {
            binder
                .confirm_shape(&bindings, id, shape)
                .map_err(|problem| bad_argument(graph, &graph[id].name, problem))?;
        }
        let outputs =
            signature.outputs.iter().map(|&id| output_extent(graph, &bindings, id)).collect::<Result<_, _>>()?;
        Ok(Bound { bindings, layouts, outputs })
    }

    pub fn layout(&self, id: ValueId) -> Option<&Layout> {
        self.layouts[id.index()].as_ref()
    }

    pub fn place(&mut self, id: ValueId, layout: Layout) {
        self.layouts[id.index()] = Some(layout);
    }

    /// Takes the paddings that a preflight has measured.
    pub fn set_paddings(&mut self, report: &Report, words: &[u64]) {
        report.paddings(words).for_each(|(symbol, size)| self.bindings.symbols[symbol] = Scalar::I64(size));
    }

    /// The answer to one question of a kernel's host part. A tensor that has no place yet is at 0.
    pub fn answer(&self, input: Input, context: Context) -> Scalar {
        Scalar::I64(match input {
            Input::Symbol(symbol) => return self.bindings.symbols[symbol],
            Input::Address(id) => self.layout(id).map_or(0, |layout| layout.address as i64),
            Input::Stride(id, dim) => self.layout(id).map_or(0, |layout| layout.byte_stride(dim)),
            Input::Threads => context.threads as i64,
            Input::Exchange => context.exchange as i64,
            Input::Status => context.status as i64,
        })
    }
}

/// What a host part may ask that is not about the arguments.
#[derive(Clone, Copy, Default)]
pub(crate) struct Context {
    pub threads: usize,
    pub exchange: usize,
    pub status: usize,
}

fn output_extent(graph: &Graph, bindings: &Bindings, id: ValueId) -> Result<Extent, Error> {
    let (name, shape, extent) = (&graph[id].name, bindings.shape(graph, id), Extent::of(graph, bindings, id));
    if shape.iter().any(|&size| size < 0) {
        Err(bad_argument(graph, name, format!("is {}, which these arguments make {shape:?}", graph.show_tensor(id))))
    } else if !is_too_large(&extent.shape) {
        Ok(extent)
    } else if extent.bytes() == 0 {
        Err(bad_argument(graph, name, format!("would have shape {shape:?}, past the limit of 2^48 elements")))
    } else {
        Err(Error::Allocation { bytes: extent.bytes(), purpose: format!("`{name}`") })
    }
}

struct Binder<'g> {
    graph: &'g Graph,
    /// Each type parameter, and each size, with the tensor that first gave it.
    dtypes: Vec<Option<(DType, ValueId)>>,
    symbols: Vec<Scalar>,
    origins: Vec<Option<ValueId>>,
}

impl Binder<'_> {
    fn tensor(&mut self, id: ValueId, dtype: DType, shape: &[usize]) -> Result<(), String> {
        let graph = self.graph;
        match graph[id].element {
            Element::Param(param) if !graph.signature.type_params[param].bound.admits(dtype) => {
                return Err(format!("holds {dtype}, but must hold f16, bf16, f32 or f64"));
            }
            Element::Param(param) => match *self.dtypes[param].get_or_insert((dtype, id)) {
                (other, first) if other != dtype => {
                    return Err(format!("holds {dtype}, but must hold {other}, as `{}` does", graph[first].name));
                }
                _ => {}
            },
            fixed if fixed.resolve(&[]) != dtype => {
                return Err(format!("holds {dtype}, but must hold {}", fixed.resolve(&[])));
            }
            _ => {}
        }
        if shape.len() != graph[id].shape.len() {
            return Err(format!("has shape {shape:?}, but must be [{}]", graph.show_all(&graph[id].shape)));
        }
        if is_too_large(shape) {
            return Err(format!("has shape {shape:?}, past the limit of 2^48 elements"));
        }
        for (&expected, &size) in graph[id].shape.iter().zip(shape) {
            if let Op::Symbol(symbol) = graph.exprs[expected].op
                && graph.signature.symbols[symbol].kind == SymbolKind::Dimension
                && self.origins[symbol].is_none()
            {
                (self.symbols[symbol], self.origins[symbol]) = (Scalar::I64(size as i64), Some(id));
            }
        }
        Ok(())
    }

    fn option(&mut self, kind: &ParamKind, arg: &Arg) -> Result<(), String> {
        let mismatch = || {
            Err(format!("must be given as `{}`", self.graph.show_param(kind).split(" = ").next().unwrap_or_default()))
        };
        let (symbols, sizes) = match (kind, arg) {
            (ParamKind::Size(symbol), Arg::Sizes(sizes)) => (std::slice::from_ref(symbol), sizes),
            (ParamKind::Sizes(symbols), Arg::Sizes(sizes)) => (symbols.as_slice(), sizes),
            (&ParamKind::Scalar { symbol, .. }, _) => {
                let any_float = vec![DType::F64; self.dtypes.len()];
                self.symbols[symbol] = match (self.graph.signature.symbols[symbol].ty().resolve(&any_float), arg) {
                    (Prim::Bool, &Arg::Bool(value)) => Scalar::Bool(value),
                    (Prim::I64 | Prim::F32 | Prim::F64, &Arg::Int(value)) => Scalar::I64(value),
                    (Prim::F32 | Prim::F64, &Arg::Float(value)) => Scalar::F64(value),
                    _ => return mismatch(),
                };
                return Ok(());
            }
            _ => return mismatch(),
        };
        if sizes.len() != symbols.len() {
            return mismatch();
        }
        if let Some(size) = sizes.iter().find(|&&size| is_too_large(&[size])) {
            return Err(format!("is {size}, past the limit of 2^48"));
        }
        symbols.iter().zip(sizes).for_each(|(&symbol, &size)| self.symbols[symbol] = Scalar::I64(size as i64));
        Ok(())
    }

    fn confirm_shape(&self, bindings: &Bindings, id: ValueId, shape: &[usize]) -> Result<(), String> {
        let graph = self.graph;
        let expected = bindings.shape(graph, id);
        let Some(dim) = (0..shape.len()).find(|&dim| expected[dim] != shape[dim] as i64) else { return Ok(()) };
        let size = graph[id].shape[dim];
        let reason = match graph.exprs[size].op {
            Op::Const(_) => String::new(),
            Op::Symbol(symbol) if let Some(origin) = self.origins[symbol] => {
                format!(", where `{}` makes {} = {}", graph[origin].name, graph.show(size), expected[dim])
            }
            _ => format!(", where {} = {}", graph.show(size), expected[dim]),
        };
        Err(format!("has shape {shape:?}, but must be [{}]{reason}", graph.show_all(&graph[id].shape)))
    }
}
