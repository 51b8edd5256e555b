//! What a kernel takes and returns, as the macro, the runtime and the command line see it.

use serde::{Deserialize, Serialize};

use crate::{DType, Scalar, Type, ValueId};

/// The element types that a type parameter admits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Bound {
    Float,
    /// Any element type, read as a float. Only an input has such a type, and only floats have a gradient.
    Element,
}

impl Bound {
    pub fn admits(self, dtype: DType) -> bool {
        self == Bound::Element || dtype.is_float()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TypeParam {
    pub name: String,
    pub bound: Bound,
}

/// The names that an option chooses among. Its value is a position among them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Enum {
    pub name: String,
    /// As the source spells them.
    pub variants: Vec<String>,
    /// As a caller spells them: `align_corners` for `AlignCorners`.
    pub choices: Vec<String>,
}

/// An index into [`Signature::symbols`].
pub type SymbolId = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SymbolKind {
    /// The size of an axis of an input.
    Dimension,
    /// The greatest size of an axis along which the tensors of a list differ, with the numbers that give each one's.
    Longest(ValueId),
    /// A size that the caller gives as an option.
    Size,
    /// An option that chooses among names, with its place in [`Signature::enums`].
    Choice(usize),
    /// Any other option.
    Scalar(Type),
    /// The largest value of a data-dependent extent, measured before an unfused launch.
    Padding,
}

/// A scalar that is fixed for one launch.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Symbol {
    pub name: String,
    pub kind: SymbolKind,
}

impl Symbol {
    pub fn ty(&self) -> Type {
        match self.kind {
            SymbolKind::Scalar(ty) => ty,
            _ => Type::Int,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ParamKind {
    /// A tensor or a list, as the value's kind says.
    Tensor(ValueId),
    /// `bins: Size`
    Size(SymbolId),
    /// `output_size: [PH, PW]`
    Sizes(Vec<SymbolId>),
    Scalar {
        symbol: SymbolId,
        default: Option<Scalar>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Param {
    pub name: String,
    pub doc: String,
    pub kind: ParamKind,
    /// For a parameter that autodiff added, the position of the output whose gradient it carries.
    pub gradient_of: Option<usize>,
}

/// A size that stands alone in no shape. One axis of an input has `factor` times that size, plus `rest`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Solved {
    pub symbol: SymbolId,
    pub input: ValueId,
    pub dim: usize,
    pub factor: i64,
    pub rest: crate::ExprId,
}

/// `..B`: any number of axes. A graph has them as one axis, until it is [split](crate::passes::batch) for a call.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Batch {
    /// The product of their sizes.
    pub size: SymbolId,
    /// The size of each, once they are split.
    pub axes: Option<Vec<SymbolId>>,
}

impl Batch {
    pub const MAX_AXES: usize = 8;
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Signature {
    pub name: String,
    pub doc: String,
    pub type_params: Vec<TypeParam>,
    pub enums: Vec<Enum>,
    pub symbols: Vec<Symbol>,
    /// Each needs only the earlier ones.
    pub solved: Vec<Solved>,
    pub batch: Option<Batch>,
    pub params: Vec<Param>,
    pub outputs: Vec<ValueId>,
    /// The inputs named by `#[grad(..)]`. Of a derivative: what it takes first, then those of its forward that it reads.
    pub differentiable: Vec<ValueId>,
}

impl Signature {
    pub fn add_symbol(&mut self, name: impl Into<String>, kind: SymbolKind) -> SymbolId {
        self.symbols.push(Symbol { name: name.into(), kind });
        self.symbols.len() - 1
    }

    /// The names that `symbol` chooses among, if it is such an option.
    pub fn enum_of(&self, symbol: SymbolId) -> Option<&Enum> {
        if let SymbolKind::Choice(place) = self.symbols[symbol].kind { Some(&self.enums[place]) } else { None }
    }

    /// The parameters that are tensors or lists, in order.
    pub fn inputs(&self) -> impl Iterator<Item = ValueId> {
        self.params.iter().filter_map(|param| match param.kind {
            ParamKind::Tensor(value) => Some(value),
            _ => None,
        })
    }
}
