//! A kernel's signature as Python data, with each size as a formula that torch can evaluate on symbols.

use gatherfuse_ir::{Element, Expr, ExprId, Graph, Op, ParamKind, Scalar, SymbolId, Type, ValueId, ValueKind};
use gatherfuse_runtime::interop;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::arguments::dtype_code;

#[pyclass(frozen, get_all, module = "gatherfuse._native")]
pub struct Param {
    name: String,
    /// `tensor`, `shape` for a tensor that is not read, `sizes`, `int`, `float`, `bool` or `str`.
    kind: &'static str,
    /// Whether it takes a list of that kind.
    is_list: bool,
    /// A formula for a list's length, and one for each axis of a tensor; or one for each of several sizes.
    sizes: Vec<Py<PyAny>>,
    /// An option's default, or `None`.
    default: Py<PyAny>,
    /// The names that a `str` chooses among.
    choices: Vec<String>,
}

#[pyclass(frozen, get_all, module = "gatherfuse._native")]
pub struct Output {
    name: String,
    /// Its element type, or else the position of a parameter that has the same.
    dtype: Option<usize>,
    dtype_of: Option<usize>,
    /// Whether it has the type in which that parameter is computed, instead.
    is_wide: bool,
    is_list: bool,
    sizes: Vec<Py<PyAny>>,
}

pub fn params(py: Python, kernel: &gatherfuse::Kernel) -> PyResult<Vec<Param>> {
    let graph = interop::graph(kernel);
    let describe = |(param, public): (&gatherfuse_ir::Param, &gatherfuse::Param)| {
        let symbols = |ids: &[SymbolId]| ids.iter().map(|&id| source(py, graph, id)).collect::<PyResult<_>>();
        let (kind, sizes) = match &param.kind {
            &ParamKind::Tensor(id) if graph[id].kind == ValueKind::Numbers => {
                (type_name(graph[id].element.computed()), formulas(py, graph, &graph[id].shape)?)
            }
            &ParamKind::Tensor(id) => {
                let is_read = matches!(part_kind(public), gatherfuse::ParamKind::Tensor { is_read: true, .. });
                // A derivative that is all zeros still needs a device, and a place in the graph of its own derivative.
                let is_read = is_read || graph.signature.differentiable.contains(&id);
                (if is_read { "tensor" } else { "shape" }, formulas(py, graph, &graph[id].shape)?)
            }
            ParamKind::Size(id) => ("sizes", symbols(&[*id])?),
            ParamKind::Sizes(ids) => ("sizes", symbols(ids)?),
            ParamKind::Scalar { symbol, .. } if graph.signature.enum_of(*symbol).is_some() => ("str", vec![]),
            ParamKind::Scalar { symbol, .. } => (type_name(graph.signature.symbols[*symbol].ty()), vec![]),
        };
        let is_list = matches!(public.kind, gatherfuse::ParamKind::List(_));
        let default = match public.kind {
            gatherfuse::ParamKind::Int(default) => default.into_py_any(py)?,
            gatherfuse::ParamKind::Float(default) => default.into_py_any(py)?,
            gatherfuse::ParamKind::Bool(default) => default.into_py_any(py)?,
            gatherfuse::ParamKind::Choice { ref default, .. } => default.into_py_any(py)?,
            _ => py.None(),
        };
        let choices = match &public.kind {
            gatherfuse::ParamKind::Choice { choices, .. } => choices.clone(),
            _ => vec![],
        };
        Ok(Param { name: param.name.clone(), kind, is_list, sizes, default, choices })
    };
    graph.signature.params.iter().zip(kernel.params()).map(describe).collect()
}

/// The kind of a parameter, or of each part if it is a list.
pub fn part_kind(param: &gatherfuse::Param) -> &gatherfuse::ParamKind {
    if let gatherfuse::ParamKind::List(kind) = &param.kind { kind } else { &param.kind }
}

pub fn outputs(py: Python, graph: &Graph) -> PyResult<Vec<Output>> {
    let describe = |&id: &ValueId| {
        let value = &graph[id];
        let (dtype, dtype_of) = match value.element {
            Element::Param(param) | Element::Computed(Type::Wide(param)) => {
                (None, position(graph, |input| graph[input].element == Element::Param(param)))
            }
            fixed => (Some(dtype_code(fixed.resolve(&[]))), None),
        };
        let (is_wide, is_list) = (matches!(value.element, Element::Computed(_)), value.kind == ValueKind::List);
        let sizes = formulas(py, graph, &value.shape)?;
        Ok(Output { name: value.name.clone(), dtype, dtype_of, is_wide, is_list, sizes })
    };
    graph.signature.outputs.iter().map(describe).collect()
}

/// The position of the first tensor parameter that passes a test.
fn position(graph: &Graph, test: impl Fn(ValueId) -> bool) -> Option<usize> {
    graph.signature.params.iter().position(|param| matches!(param.kind, ParamKind::Tensor(id) if test(id)))
}

fn type_name(ty: Type) -> &'static str {
    match ty {
        Type::Bool => "bool",
        Type::Int => "int",
        _ => "float",
    }
}

fn formulas(py: Python, graph: &Graph, ids: &[ExprId]) -> PyResult<Vec<Py<PyAny>>> {
    ids.iter().map(|&id| formula(py, graph, id)).collect()
}

/// A constant, or a tuple of an operation's name and its operands.
fn formula(py: Python, graph: &Graph, id: ExprId) -> PyResult<Py<PyAny>> {
    let Expr { op, args, ty } = &graph.exprs[id];
    let name = match *op {
        Op::Const(_) => {
            return match graph.exprs.as_const(id).expect("a constant") {
                Scalar::Bool(value) => value.into_py_any(py),
                value if ty.is_float() => value.to_f64().into_py_any(py),
                value => value.to_i64().into_py_any(py),
            };
        }
        Op::Symbol(symbol) => return source(py, graph, symbol),
        Op::Unary(op) => format!("{op:?}"),
        Op::Binary(op) => format!("{op:?}"),
        op => format!("{op:?}"),
    };
    // The prefix keeps float arithmetic apart, which Python would round differently.
    let name = if ty.is_float() { format!("Float{name}") } else { name };
    let parts = [name.into_py_any(py)?].into_iter().chain(formulas(py, graph, args)?);
    PyTuple::new(py, parts.collect::<Vec<_>>())?.into_py_any(py)
}

/// After the batch axes, an axis counts from the end.
fn axis_of(graph: &Graph, tensor: ValueId, dim: usize) -> isize {
    let is_after = graph.batch_dim(tensor).is_some_and(|batch| batch < dim);
    dim as isize - if is_after { graph[tensor].shape.len() as isize } else { 0 }
}

/// Where a symbol comes from: `("Option", parameter)`, `("Choice", parameter, names)`, `("Item", parameter, index)` or
/// `("Axis", parameter, axis)`. The size of the batch is `("Batch", parameter, axes before, axes after)`.
///
/// From a list, it is `("Length", parameter)`, or `("Shared", parameter, axis)` where all of its tensors have one size,
/// or `("Ragged", parameter, axis)` where each has its own.
fn source(py: Python, graph: &Graph, symbol: SymbolId) -> PyResult<Py<PyAny>> {
    let params = || graph.signature.params.iter().enumerate();
    if let Some(solved) = graph.signature.solved.iter().find(|solved| solved.symbol == symbol) {
        let size = ("Axis", position(graph, |id| id == solved.input), axis_of(graph, solved.input, solved.dim));
        return ("Div", ("Sub", size, formula(py, graph, solved.rest)?), solved.factor).into_py_any(py);
    }
    let option = params().find_map(|(position, param)| match &param.kind {
        ParamKind::Scalar { symbol: id, .. } if *id == symbol => Some(match graph.signature.enum_of(symbol) {
            Some(names) => ("Choice", position, &names.choices).into_py_any(py),
            None => ("Option", position).into_py_any(py),
        }),
        ParamKind::Size(id) if *id == symbol => Some(("Item", position, 0).into_py_any(py)),
        ParamKind::Sizes(ids) => Some(("Item", position, ids.iter().position(|&id| id == symbol)?).into_py_any(py)),
        _ => None,
    });
    let axis = || {
        params().find_map(|(position, param)| {
            let ParamKind::Tensor(id) = param.kind else { return None };
            let axis = graph[id].shape.iter().position(|&size| graph.exprs[size].op == Op::Symbol(symbol))?;
            Some(match (graph[id].kind, graph.size_table(graph[id].shape[axis])) {
                _ if graph.batch_dim(id) == Some(axis) => {
                    ("Batch", position, axis, graph[id].shape.len() - 1 - axis).into_py_any(py)
                }
                (ValueKind::Tensor, _) => ("Axis", position, axis_of(graph, id, axis)).into_py_any(py),
                _ if axis == 0 => ("Length", position).into_py_any(py),
                (_, None) => ("Shared", position, axis - 1).into_py_any(py),
                (_, Some(_)) => ("Ragged", position, axis - 1).into_py_any(py),
            })
        })
    };
    option.or_else(axis).expect("each symbol of a signature comes from a parameter")
}
