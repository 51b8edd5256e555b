//! A source as it was written, with the span of every part.

use gatherfuse_ir::{DType, Storage};
use proc_macro2::Span;
use syn::{Ident, LitStr, Visibility};

/// For a block whose last expression ends like a statement.
pub const NO_SEMICOLON: &str = "a block ends with its value, with no `;` after it";

#[derive(Default)]
pub struct Source {
    pub modules: Vec<LitStr>,
    /// The names after `use std::`.
    pub standard_modules: Vec<Ident>,
    pub enums: Vec<Enum>,
    pub helpers: Vec<Helper>,
    pub kernels: Vec<Kernel>,
}

/// The names that an option may choose among.
#[derive(Clone)]
pub struct Enum {
    pub doc: String,
    pub visibility: Visibility,
    pub name: Ident,
    /// Each with its doc comment.
    pub variants: Vec<(String, Ident)>,
}

/// A `fn` with no result type, or a `const`. It is expanded, and checked, at each use.
pub struct Helper {
    pub name: Ident,
    pub is_constant: bool,
    /// A constant's, if it is written.
    pub ty: Option<TypeName>,
    pub params: Vec<HelperParam>,
    pub body: Expr,
}

pub struct HelperParam {
    pub name: Ident,
    /// For a tensor, the names of its sizes.
    pub sizes: Option<Vec<Ident>>,
    pub default: Option<Expr>,
}

pub struct Kernel {
    pub doc: String,
    pub gradients: Vec<Ident>,
    pub visibility: Visibility,
    pub name: Ident,
    /// Each name and its bound.
    pub type_params: Vec<(Ident, Ident)>,
    pub params: Vec<Param>,
    pub outputs: Vec<Output>,
    pub body: Vec<Statement>,
}

pub struct Param {
    pub doc: String,
    pub name: Ident,
    pub kind: ParamKind,
}

pub enum ParamKind {
    Tensor(TypeName, Vec<Expr>),
    /// `[T[..]; length]`, or with no shape a list of numbers.
    List {
        element: TypeName,
        shape: Option<Vec<Expr>>,
        length: Expr,
    },
    Sizes(Vec<Ident>),
    /// With its default. `Size` is among these.
    Scalar(TypeName, Option<Expr>),
}

pub struct Output {
    pub name: Ident,
    pub element: TypeName,
    pub shape: Vec<Expr>,
}

/// `f32`, `T` or `Wide<T>`.
pub struct TypeName {
    pub name: Ident,
    pub is_wide: bool,
}

/// `i`, or `i in start..end`.
pub struct Binder {
    pub name: Ident,
    pub range: Option<(Expr, Expr)>,
}

pub struct Target {
    pub name: Ident,
    /// Whether it has brackets, even empty ones.
    pub is_indexed: bool,
    pub axes: Vec<Binder>,
}

pub enum Statement {
    /// With `let`, of intermediates; without, of outputs. Several targets take the parts of a tuple.
    Define {
        is_let: bool,
        /// `#[store]` or `#[inline]`, with its name.
        storage: Option<(Storage, Ident)>,
        targets: Vec<Target>,
        value: Expr,
    },
    Require {
        axes: Vec<Binder>,
        condition: Expr,
        message: LitStr,
        details: Vec<Expr>,
    },
    /// `helper(..);` or `helper[k](..);`, for its `require`s.
    Call(Vec<Binder>, Expr),
    /// `let name: [sizes];`, perhaps with a type, which `for` statements fill.
    Accumulator(Ident, Option<TypeName>, Vec<Expr>),
    For(Step),
}

impl Statement {
    /// The names that it defines.
    pub fn names(&self) -> Vec<&Ident> {
        match self {
            Statement::Define { targets, .. } => targets.iter().map(|target| &target.name).collect(),
            Statement::Accumulator(name, ..) => vec![name],
            _ => vec![],
        }
    }
}

/// A `for` statement, or a part of one.
pub enum Step {
    For(Vec<Binder>, Vec<Step>),
    If(Expr, [Vec<Step>; 2]),
    Let(Vec<Ident>, Expr),
    /// `target[index] += value;`, or the same with `max=` or `min=`.
    Add(Expr, gatherfuse_ir::Reduction, Expr),
}

impl Step {
    /// Whether it, or a part of it, gives `name` a meaning of its own.
    pub fn binds(&self, name: &Ident) -> bool {
        match self {
            Step::For(binders, steps) => {
                binders.iter().any(|it| it.name == *name) || steps.iter().any(|it| it.binds(name))
            }
            Step::If(_, branches) => branches.iter().flatten().any(|step| step.binds(name)),
            Step::Let(names, _) => names.contains(name),
            Step::Add(..) => false,
        }
    }
}

pub struct Expr {
    pub span: Span,
    pub kind: ExprKind,
}

pub enum ExprKind {
    Int(i64),
    Float(f64),
    Bool(bool),
    Name(Ident),
    /// `Padding::Zeros`
    Variant(Ident, Ident),
    /// `..B`, in a shape.
    Batch(Ident),
    Index(Ident, Vec<Expr>),
    Call(Ident, Vec<Expr>),
    Reduce(Ident, Vec<Binder>, Box<Expr>),
    /// The operator as it is spelled, and one or two operands.
    Operator(&'static str, Vec<Expr>),
    Cast(Box<Expr>, TypeName),
    If(Box<[Expr; 3]>),
    Match(Box<Expr>, Vec<Arm>),
    Tuple(Vec<Expr>),
    /// `{ statements value }`. With no value, that is an empty tuple.
    Block(Vec<Statement>, Box<Expr>),
}

pub struct Arm {
    /// None for `_`.
    pub patterns: Vec<Expr>,
    pub value: Expr,
}

impl Expr {
    pub fn as_name(&self) -> Option<&Ident> {
        if let ExprKind::Name(name) = &self.kind { Some(name) } else { None }
    }
}

/// Whether the language, or the Rust that the macro writes, has a type of this name.
pub fn is_type(name: &Ident) -> bool {
    DType::ALL.iter().map(|dtype| dtype.name()).chain(["usize", "Size", "Wide"]).any(|ty| name == ty)
}
