//! A kernel: its signature, and the forms of it that have been prepared and compiled so far.

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use gatherfuse_ir::guards::Oracle;
use gatherfuse_ir::interpret::Bindings;
use gatherfuse_ir::{self as ir, DType, Graph, Scalar, Type, ValueKind};
use gatherfuse_schedule::{Prepared, Target, Variant, compile};

#[cfg(doc)]
use crate::Arg;
use crate::Error;
use crate::bound::Bound;
use crate::cache::Cache;
use crate::derivatives::Derivatives;
use crate::executable::Executable;

/// A checked kernel. It compiles on first use, once for each variant, and may be called from any number of threads.
///
/// It prints as its signature.
pub struct Kernel {
    pub(crate) graph: Graph,
    params: Vec<Param>,
    /// For each target, the first unfused form and the first fused one.
    forms: [[OnceLock<Box<Form>>; 2]; 2],
    pub(crate) derivatives: Derivatives,
    /// If it has batch axes, the kernel for each number of them.
    pub(crate) ranks: [OnceLock<Box<Kernel>>; ir::Batch::MAX_AXES + 1],
    pub(crate) compilations: Arc<AtomicUsize>,
}

/// One parameter of a [`Kernel`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Param {
    /// Its name in the source.
    pub name: String,
    /// Its doc comment.
    pub doc: String,
    /// Its type as declared, such as `T[N, C, H, W]`.
    pub declaration: String,
    /// Which [`Arg`] it takes.
    pub kind: ParamKind,
}

/// Which [`Arg`] a [`Param`] takes.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum ParamKind {
    /// [`Arg::Tensor`], or [`Arg::Shape`].
    #[non_exhaustive]
    Tensor {
        /// Its element type, unless that depends on a type parameter.
        dtype: Option<DType>,
        /// Whether the kernel reads its elements, or needs only its shape.
        is_read: bool,
        /// For an incoming gradient of a backward, the position of the forward's output that it belongs to.
        gradient_of: Option<usize>,
    },
    /// [`Arg::Sizes`], with this many.
    Sizes(usize),
    /// [`Arg::Int`], with the default if there is one.
    Int(Option<i64>),
    /// [`Arg::Float`], with the default if there is one.
    Float(Option<f64>),
    /// [`Arg::Bool`], with the default if there is one.
    Bool(Option<bool>),
    /// [`Arg::Choice`].
    #[non_exhaustive]
    Choice {
        /// The names that it chooses among.
        choices: Vec<String>,
        /// One of those, if it has a default.
        default: Option<String>,
    },
    /// [`Arg::List`], each of whose parts is of this kind.
    List(Box<ParamKind>),
}

/// The kernel with fusion on or off, for one target, some element types and a class of sizes.
pub(crate) struct Form {
    pub prepared: Arc<Prepared>,
    variants: Cache<Variant, Executable>,
    /// The kernel's count.
    compilations: Arc<AtomicUsize>,
    /// For the calls that this one does not serve.
    next: OnceLock<Box<Form>>,
}

impl Form {
    pub fn variant(&self, bound: &Bound) -> Variant {
        self.prepared.variant(&bound.bindings, &|value, dim| bound.adjoins(value, dim), bound.resources.width)
    }

    pub fn lowered(&self, bound: &Bound) -> Result<Arc<Executable>, Error> {
        self.executable(self.variant(bound))
    }

    pub fn executable(&self, variant: Variant) -> Result<Arc<Executable>, Error> {
        let lower =
            || Ok(Executable::new(self.prepared.clone(), self.prepared.lower(&variant), self.compilations.clone()));
        self.variants.get(variant.clone(), lower)
    }

    /// Gives each padding a value, before it has been measured.
    pub fn clear_paddings(&self, bound: &mut Bound) {
        bound.bindings.symbols.resize(self.prepared.graph.signature.symbols.len(), Scalar::I64(0));
    }

    /// Gives each padding the most that it can be, whatever the data.
    pub fn bound_paddings(&self, bound: &mut Bound) -> Result<(), Error> {
        let graph = &self.prepared.graph;
        self.clear_paddings(bound);
        for padding in &self.prepared.paddings {
            bound.bindings.symbols[padding.symbol] = match bound.bindings.evaluate(graph, padding.bound) {
                Scalar::I64(i64::MAX) => return Err(Error::DependsOnData { value: graph[padding.value].name.clone() }),
                size => size,
            };
        }
        Ok(())
    }
}

/// Wraps a checked graph.
pub fn from_graph(graph: Graph) -> Kernel {
    let live = graph.live();
    let option = |ty, default: Option<Scalar>| match ty {
        Type::Bool => ParamKind::Bool(default.map(Scalar::is_true)),
        Type::Int => ParamKind::Int(default.map(Scalar::to_i64)),
        _ => ParamKind::Float(default.map(Scalar::to_f64)),
    };
    let describe = |param: &ir::Param| {
        let kind = match &param.kind {
            ir::ParamKind::Tensor(id) if graph[*id].kind == ValueKind::Numbers => {
                ParamKind::List(Box::new(option(graph[*id].element.computed(), None)))
            }
            ir::ParamKind::Tensor(id) => {
                let dtype = if let ir::Element::Fixed(dtype) = graph[*id].element { Some(dtype) } else { None };
                let tensor = ParamKind::Tensor { dtype, is_read: live.contains(id), gradient_of: param.gradient_of };
                if graph[*id].kind == ValueKind::List { ParamKind::List(Box::new(tensor)) } else { tensor }
            }
            ir::ParamKind::Size(_) => ParamKind::Sizes(1),
            ir::ParamKind::Sizes(sizes) => ParamKind::Sizes(sizes.len()),
            ir::ParamKind::Scalar { symbol, default } if let Some(names) = graph.signature.enum_of(*symbol) => {
                let default = default.map(|position| names.choices[position.to_i64() as usize].clone());
                ParamKind::Choice { choices: names.choices.clone(), default }
            }
            ir::ParamKind::Scalar { symbol, default } => option(graph.signature.symbols[*symbol].ty(), *default),
        };
        Param { name: param.name.clone(), doc: param.doc.clone(), declaration: graph.show_param(&param.kind), kind }
    };
    let params = graph.signature.params.iter().map(describe).collect();
    Kernel {
        graph,
        params,
        forms: Default::default(),
        ranks: Default::default(),
        derivatives: Derivatives::default(),
        compilations: Arc::default(),
    }
}

impl Kernel {
    /// Its name in the source; a backward's ends in `_backward`.
    pub fn name(&self) -> &str {
        &self.graph.signature.name
    }

    /// Its doc comment.
    pub fn doc(&self) -> &str {
        &self.graph.signature.doc
    }

    /// Its parameters, in order.
    pub fn params(&self) -> &[Param] {
        &self.params
    }

    /// The names of its outputs, in order. A single unnamed output is `out`.
    pub fn outputs(&self) -> impl ExactSizeIterator<Item = &str> {
        self.graph.signature.outputs.iter().map(|&id| self.graph[id].name.as_str())
    }

    /// How many variants of it have been compiled. Its backward keeps a count of its own.
    pub fn compilations(&self) -> usize {
        self.compilations.load(Ordering::Relaxed)
    }

    pub(crate) fn form(&self, target: Target, is_fused: bool, call: &Bindings) -> &Form {
        let prepare = || {
            let prepared = compile(&self.graph, target, is_fused, Oracle::of_call(call));
            let (prepared, compilations) = (Arc::new(prepared), self.compilations.clone());
            Box::new(Form { prepared, variants: Cache::default(), compilations, next: OnceLock::new() })
        };
        let mut form = self.forms[target as usize][usize::from(is_fused)].get_or_init(prepare);
        while !form.prepared.serves(call) {
            form = form.next.get_or_init(prepare);
        }
        form
    }
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.graph.show_signature())
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Kernel({self})")
    }
}
