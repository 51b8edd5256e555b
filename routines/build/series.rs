//! Writes out the `f32` functions as Rust, from the formulas that generated code is made from. So they have its bits.

use std::cell::RefCell;

use gatherfuse_ir::elementary::{Arithmetic, apply};
use gatherfuse_ir::{BinaryOp, Prim, Scalar, UnaryOp};

/// A function for each, which is named as its operation is.
pub fn source() -> String {
    let function = |op: UnaryOp| {
        let (lines, name) = (RefCell::default(), format!("{op:?}").to_lowercase());
        let result = apply(op, Variable { number: 0, prim: Prim::F32, lines: &lines });
        let (result, body) = (result.name(), lines.take().concat());
        format!("#[inline(always)]\npub fn {name}(v0: f32) -> f32 {{\n{body}    {result}\n}}\n")
    };
    [UnaryOp::Exp, UnaryOp::Log2, UnaryOp::Sin, UnaryOp::Cos, UnaryOp::Atan].map(function).concat()
}

#[derive(Clone, Copy)]
struct Variable<'a> {
    number: usize,
    prim: Prim,
    lines: &'a RefCell<Vec<String>>,
}

impl Variable<'_> {
    fn name(self) -> String {
        format!("v{}", self.number)
    }

    fn define(self, prim: Prim, value: String) -> Self {
        let variable = Variable { number: self.lines.borrow().len() + 1, prim, ..self };
        self.lines.borrow_mut().push(format!("    let {} = {value};\n", variable.name()));
        variable
    }
}

impl Arithmetic for Variable<'_> {
    fn prim(self) -> Prim {
        self.prim
    }

    fn constant(self, value: Scalar) -> Self {
        let bits = value.cast(self.prim).to_bits() as u32;
        self.define(Prim::I32, format!("{}_i32", bits as i32)).reinterpret(self.prim)
    }

    fn unary(self, op: UnaryOp) -> Self {
        let value = match op {
            UnaryOp::Neg => format!("-{}", self.name()),
            UnaryOp::Abs => format!("{}.abs()", self.name()),
            UnaryOp::Round => format!("{}.round_ties_even()", self.name()),
            _ => unreachable!("no function has {op:?}"),
        };
        self.define(self.prim, value)
    }

    fn binary(self, op: BinaryOp, other: Self) -> Self {
        let (a, b) = (self.name(), other.name());
        let value = match (op, self.prim) {
            (BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul, Prim::I32) => {
                format!("{a}.wrapping_{}({b})", format!("{op:?}").to_lowercase())
            }
            (BinaryOp::Add, _) => format!("{a} + {b}"),
            (BinaryOp::Sub, _) => format!("{a} - {b}"),
            (BinaryOp::Mul, _) => format!("{a} * {b}"),
            (BinaryOp::Div, Prim::F32) => format!("{a} / {b}"),
            (BinaryOp::And, _) => format!("{a} & {b}"),
            (BinaryOp::Lt, _) => format!("{a} < {b}"),
            (BinaryOp::Eq, _) => format!("{a} == {b}"),
            _ => unreachable!("no function has {op:?}"),
        };
        self.define(if op.is_comparison() { Prim::Bool } else { self.prim }, value)
    }

    fn select(self, a: Self, b: Self) -> Self {
        self.define(a.prim, format!("if {} {{ {} }} else {{ {} }}", self.name(), a.name(), b.name()))
    }

    fn cast(self, to: Prim) -> Self {
        assert_eq!((self.prim, to), (Prim::I32, Prim::F32));
        self.define(to, format!("{} as f32", self.name()))
    }

    fn reinterpret(self, to: Prim) -> Self {
        match to {
            _ if to == self.prim => self,
            Prim::F32 => self.define(to, format!("f32::from_bits({} as u32)", self.name())),
            _ => self.define(to, format!("{}.to_bits() as i32", self.name())),
        }
    }
}
