//! Matches a call's arguments to a kernel's signature.

use std::collections::BTreeMap;

use gatherfuse_ir::interpret::Bindings;
use gatherfuse_ir::{
    Batch, DType, Element, Enum, ExprId, Graph, Op, ParamKind, Scalar, Solved, SymbolKind, Type, ValueId, ValueKind,
};

use crate::bound::{Bound, Extent, MAX_ELEMENTS, is_too_large};
use crate::float_mode::DefaultFloatMode;
use crate::{Arg, Error};

pub(crate) fn bad_argument(graph: &Graph, name: &str, problem: impl Into<String>) -> Error {
    Error::Argument { kernel: graph.signature.name.clone(), name: name.to_owned(), problem: problem.into() }
}

/// Says which tensor of a list has the problem, if it is one of a list.
pub(crate) fn at(entry: Option<usize>, problem: String) -> String {
    match entry {
        Some(entry) => format!("at {entry} {problem}"),
        None => problem,
    }
}

pub(crate) fn bind(graph: &Graph, args: &[Arg]) -> Result<Bound, Error> {
    let (signature, float_mode) = (&graph.signature, DefaultFloatMode::enter());
    if args.len() != signature.params.len() {
        let problem = format!("has {} values for {} parameters", args.len(), signature.params.len());
        return Err(bad_argument(graph, "args", problem));
    }
    let mut binder = Binder {
        graph,
        dtypes: vec![None; signature.type_params.len()],
        symbols: vec![Scalar::I64(0); signature.symbols.len()],
        origins: vec![None; signature.symbols.len()],
        numbers: BTreeMap::new(),
    };
    // By id, a backward's incoming gradient comes last, so it is the one blamed if it does not match the rest.
    let mut pairs: Vec<_> = signature.params.iter().zip(args).collect();
    pairs.sort_by_key(|(param, _)| if let ParamKind::Tensor(id) = param.kind { Some(id) } else { None });
    for (param, arg) in &pairs {
        binder.param(&param.kind, arg).map_err(|problem| bad_argument(graph, &param.name, problem))?;
    }
    let mut bindings = binder.resolve();
    let inputs = || {
        pairs
            .iter()
            .filter_map(|&(param, arg)| if let ParamKind::Tensor(id) = param.kind { Some((id, arg)) } else { None })
    };
    for &Solved { symbol, input, dim, factor, rest } in &signature.solved {
        let (_, shape) =
            inputs().find(|&(id, _)| id == input).and_then(|(_, arg)| dtype_and_shape(arg)).expect("a tensor");
        // A size that has no solution fails to be confirmed.
        let size = (shape[dim] as i64).saturating_sub(bindings.evaluate(graph, rest).to_i64()) / factor;
        (bindings.symbols[symbol], binder.origins[symbol]) =
            (Scalar::I64(size.clamp(0, MAX_ELEMENTS as i64)), Some(input));
    }
    for (id, arg) in inputs() {
        binder.confirm(&bindings, id, arg).map_err(|problem| bad_argument(graph, &graph[id].name, problem))?;
    }
    let mut outputs = vec![];
    for &id in &signature.outputs {
        let whole = output_extent(graph, &bindings, id)?;
        if graph[id].kind == ValueKind::List {
            let shape = |entry| binder.entry_shape(&bindings, id, entry).iter().map(|&size| size as usize).collect();
            outputs.extend((0..whole.shape[0]).map(|entry| Extent { shape: shape(entry), ..whole }));
        } else {
            outputs.push(whole);
        }
    }

    let mut bound = Bound::new(graph, bindings, binder.numbers, float_mode);
    bound.outputs = outputs;
    for (id, arg) in inputs() {
        let layouts =
            || arg.parts().iter().map(|part| if let Arg::Tensor(view) = part { Some(&view.layout) } else { None });
        if layouts().all(|layout| layout.is_some()) {
            layouts().flatten().for_each(|layout| bound.place(id, layout.clone()));
        }
    }
    Ok(bound)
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

pub(crate) fn dtype_and_shape<'a>(arg: &'a Arg) -> Option<(DType, &'a [usize])> {
    match arg {
        Arg::Tensor(view) => Some((view.layout.dtype, &view.layout.shape)),
        Arg::Shape(dtype, shape) => Some((*dtype, shape)),
        _ => None,
    }
}

/// `arg` as an option of type `ty`, before it is rounded to that.
fn number(ty: Type, arg: &Arg) -> Option<Scalar> {
    match *arg {
        Arg::Bool(value) if ty == Type::Bool => Some(Scalar::Bool(value)),
        Arg::Int(value) if ty != Type::Bool => Some(Scalar::I64(value)),
        Arg::Float(value) if ty.is_float() => Some(Scalar::F64(value)),
        _ => None,
    }
}

struct Binder<'g> {
    graph: &'g Graph,
    /// Each type parameter, and each size, with the tensor that first gave it.
    dtypes: Vec<Option<(DType, ValueId)>>,
    symbols: Vec<Scalar>,
    origins: Vec<Option<ValueId>>,
    numbers: BTreeMap<ValueId, Vec<Scalar>>,
}

/// Takes from each argument the types and sizes that no earlier one gave.
impl Binder<'_> {
    fn param(&mut self, kind: &ParamKind, arg: &Arg) -> Result<(), String> {
        let graph = self.graph;
        let mismatch =
            || format!("must be given as `{}`", graph.show_param(kind).split(" = ").next().unwrap_or_default());
        let (symbols, sizes) = match (kind, arg) {
            (ParamKind::Size(symbol), Arg::Sizes(sizes)) => (std::slice::from_ref(symbol), sizes),
            (ParamKind::Sizes(symbols), Arg::Sizes(sizes)) => (symbols.as_slice(), sizes),
            (&ParamKind::Scalar { symbol, .. }, _)
                if let Some(Enum { choices, .. }) = graph.signature.enum_of(symbol) =>
            {
                let Arg::Choice(name) = arg else { return Err(format!("must be one of {choices:?}")) };
                let position = choices.iter().position(|choice| choice == name);
                let position = position.ok_or_else(|| format!("is {name:?}, but must be one of {choices:?}"))?;
                self.symbols[symbol] = Scalar::I64(position as i64);
                return Ok(());
            }
            (&ParamKind::Scalar { symbol, .. }, _) => {
                self.symbols[symbol] = number(graph.signature.symbols[symbol].ty(), arg).ok_or_else(mismatch)?;
                return Ok(());
            }
            (&ParamKind::Tensor(id), Arg::List(parts)) if graph[id].kind == ValueKind::Numbers => {
                let numbers = parts.iter().map(|part| number(graph[id].element.computed(), part));
                self.numbers.insert(id, numbers.collect::<Option<_>>().ok_or_else(mismatch)?);
                self.size(id, graph[id].shape[0], parts.len());
                return Ok(());
            }
            (&ParamKind::Tensor(id), Arg::List(parts)) if graph[id].kind == ValueKind::List => {
                if parts.is_empty() {
                    return Err("is empty, but must hold a tensor".into());
                }
                self.size(id, graph[id].shape[0], parts.len());
                return parts.iter().enumerate().try_for_each(|(entry, part)| {
                    let (dtype, shape) = dtype_and_shape(part).ok_or_else(mismatch)?;
                    self.tensor(id, dtype, shape).map_err(|problem| at(Some(entry), problem))
                });
            }
            (&ParamKind::Tensor(id), _) if graph[id].kind == ValueKind::Tensor => {
                let (dtype, shape) = dtype_and_shape(arg).ok_or_else(mismatch)?;
                return self.tensor(id, dtype, shape);
            }
            _ => return Err(mismatch()),
        };
        if sizes.len() != symbols.len() {
            return Err(mismatch());
        }
        if let Some(size) = sizes.iter().find(|&&size| is_too_large(&[size])) {
            return Err(format!("is {size}, past the limit of 2^48"));
        }
        symbols.iter().zip(sizes).for_each(|(&symbol, &size)| self.symbols[symbol] = Scalar::I64(size as i64));
        Ok(())
    }

    /// The declared shape of a tensor, or of each in a list.
    fn declared(graph: &Graph, id: ValueId) -> &[ExprId] {
        &graph[id].shape[usize::from(graph[id].kind == ValueKind::List)..]
    }

    fn tensor(&mut self, id: ValueId, dtype: DType, shape: &[usize]) -> Result<(), String> {
        let (graph, declared) = (self.graph, Self::declared(self.graph, id));
        if let Element::Param(param) = graph[id].element {
            if !graph.signature.type_params[param].bound.admits(dtype) {
                return Err(format!("holds {dtype}, but must hold f16, bf16, f32 or f64"));
            }
            let (other, first) = *self.dtypes[param].get_or_insert((dtype, id));
            if other != dtype {
                let entry = if graph[first].kind == ValueKind::List { "[0]" } else { "" };
                return Err(format!("holds {dtype}, but must hold {other}, as `{}{entry}` does", graph[first].name));
            }
        }
        if shape.len() != declared.len() {
            let is_past_limit = graph.batch_dim(id).is_some() && shape.len() > declared.len();
            let limit =
                if is_past_limit { format!(", with {} batch axes at most", Batch::MAX_AXES) } else { "".into() };
            return Err(format!("has shape {shape:?}, but must be [{}]{limit}", graph.show_shape(declared)));
        }
        if is_too_large(shape) {
            return Err(format!("has shape {shape:?}, past the limit of 2^48 elements"));
        }
        for (dim, (&expected, &size)) in declared.iter().zip(shape).enumerate() {
            if !declared[..dim].contains(&expected) {
                self.size(id, expected, size);
            }
        }
        Ok(())
    }

    fn size(&mut self, id: ValueId, declared: ExprId, size: usize) {
        let (Op::Symbol(symbol), size) = (self.graph.exprs[declared].op, size as i64) else { return };
        match self.graph.signature.symbols[symbol].kind {
            SymbolKind::Dimension if self.origins[symbol].is_none() => {
                (self.symbols[symbol], self.origins[symbol]) = (Scalar::I64(size), Some(id));
            }
            SymbolKind::Longest(table) if *self.origins[symbol].get_or_insert(id) == id => {
                self.symbols[symbol] = Scalar::I64(self.symbols[symbol].to_i64().max(size));
                self.numbers.entry(table).or_default().push(Scalar::I64(size));
            }
            _ => {}
        }
    }

    /// Rounds each option to its type, now that all types are known, and counts the members of the batch.
    fn resolve(&mut self) -> Bindings {
        if let Some(Batch { size, axes: Some(axes) }) = &self.graph.signature.batch {
            self.symbols[*size] = Scalar::I64(axes.iter().map(|&axis| self.symbols[axis].to_i64()).product());
        }
        let dtypes: Vec<_> =
            self.dtypes.iter().map(|bound| bound.expect("each type parameter has an input").0).collect();
        for (&id, numbers) in &mut self.numbers {
            let prim = self.graph[id].element.computed().resolve(&dtypes);
            numbers.iter_mut().for_each(|number| *number = number.cast(prim));
        }
        let symbols = self.symbols.iter().zip(&self.graph.signature.symbols);
        Bindings { symbols: symbols.map(|(value, symbol)| value.cast(symbol.ty().resolve(&dtypes))).collect(), dtypes }
    }
}

/// Holds each argument to the types and sizes that were taken.
impl Binder<'_> {
    fn confirm(&self, bindings: &Bindings, id: ValueId, arg: &Arg) -> Result<(), String> {
        let (graph, whole) = (self.graph, bindings.shape(self.graph, id));
        if graph[id].kind == ValueKind::Tensor {
            return self.confirm_tensor(bindings, id, arg, &whole);
        }
        let (length, declared) = (arg.parts().len(), graph[id].shape[0]);
        if length as i64 != whole[0] {
            let reason = self.reason(declared, whole[0]);
            return Err(format!("has length {length}, but must have length {}{reason}", graph.show(declared)));
        }
        for (entry, part) in arg.parts().iter().enumerate().filter(|_| graph[id].kind == ValueKind::List) {
            self.confirm_tensor(bindings, id, part, &self.entry_shape(bindings, id, entry))
                .map_err(|problem| at(Some(entry), problem))?;
        }
        match is_too_large(&Extent::of(graph, bindings, id).shape) {
            true => Err(format!("spans {whole:?}, past the limit of 2^48 elements")),
            false => Ok(()),
        }
    }

    /// The shape that one tensor of a list must have.
    fn entry_shape(&self, bindings: &Bindings, id: ValueId, entry: usize) -> Vec<i64> {
        let size = |&size| match self.graph.size_table(size) {
            Some(table) => self.numbers[&table][entry].to_i64(),
            None => bindings.evaluate(self.graph, size).to_i64(),
        };
        Self::declared(self.graph, id).iter().map(size).collect()
    }

    fn confirm_tensor(&self, bindings: &Bindings, id: ValueId, arg: &Arg, expected: &[i64]) -> Result<(), String> {
        let (graph, (dtype, shape)) = (self.graph, dtype_and_shape(arg).expect("it was taken as a tensor"));
        let (wanted, declared) = (graph[id].element.resolve(&bindings.dtypes), Self::declared(graph, id));
        if dtype != wanted {
            return Err(format!("holds {dtype}, but must hold {wanted}"));
        }
        let Some(dim) = (0..shape.len()).find(|&dim| expected[dim] != shape[dim] as i64) else { return Ok(()) };
        let reason = self.reason(declared[dim], expected[dim]);
        Err(format!("has shape {shape:?}, but must be [{}]{reason}", graph.show_all(declared)))
    }

    fn reason(&self, size: ExprId, expected: i64) -> String {
        let graph = self.graph;
        match graph.exprs[size].op {
            Op::Const(_) => String::new(),
            Op::Symbol(symbol) if let Some(origin) = self.origins[symbol] => {
                let value = &graph[origin];
                let entry = if value.kind == ValueKind::List && value.shape[0] != size { "[0]" } else { "" };
                format!(", where `{}{entry}` makes {} = {expected}", value.name, graph.show(size))
            }
            _ => format!(", where {} = {expected}", graph.show(size)),
        }
    }
}
