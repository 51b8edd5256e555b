//! Evaluates the host part of a kernel: first what sizes its memory, and then the rest, once that has a place.

use super::{Geometry, Input, Kernel, Operation};
use crate::Scalar;

/// What one launch needs to be told.
pub struct HostValues {
    pub geometry: Geometry<usize>,
    pub arguments: Vec<u64>,
}

/// The part of a host part that depends on no address.
pub struct Measured<'k> {
    kernel: &'k Kernel,
    /// Host variables are numbered first, in order.
    values: Vec<Option<Scalar>>,
}

impl Kernel {
    pub fn evaluate(&self, input: impl Fn(Input) -> Scalar) -> HostValues {
        Measured::nothing(self).complete(input)
    }

    /// Asks for no address.
    pub fn measure(&self, input: impl Fn(Input) -> Scalar) -> Measured<'_> {
        let is_place = |wanted| matches!(wanted, Input::Address(_) | Input::Exchange | Input::Status);
        let mut measured = Measured::nothing(self);
        measured.fill(&|wanted| (!is_place(wanted)).then(|| input(wanted)));
        measured
    }
}

impl Measured<'_> {
    fn nothing(kernel: &Kernel) -> Measured<'_> {
        Measured { kernel, values: vec![None; kernel.host.len()] }
    }

    pub fn geometry(&self) -> Geometry<usize> {
        let size = |value: Option<Scalar>| value.expect("a geometry depends on no address").to_i64().max(0);
        self.kernel.geometry.map(|var| size(self.values[var.0]) as usize)
    }

    pub fn complete(mut self, input: impl Fn(Input) -> Scalar) -> HostValues {
        self.fill(&|wanted| Some(input(wanted)));
        let bits = |value: Option<Scalar>| value.expect("every input was answered").to_bits();
        let arguments = self.kernel.arguments.iter().map(|var| bits(self.values[var.0])).collect();
        HostValues { geometry: self.geometry(), arguments }
    }

    /// Computes each missing value whose operands are known.
    fn fill(&mut self, input: &dyn Fn(Input) -> Option<Scalar>) {
        for position in 0..self.values.len() {
            if self.values[position].is_none() {
                self.values[position] = self.value(position, input);
            }
        }
    }

    fn value(&self, position: usize, input: &dyn Fn(Input) -> Option<Scalar>) -> Option<Scalar> {
        let (values, (var, operation)) = (&self.values, &self.kernel.host[position]);
        let prim = || self.kernel.ty(*var).prim;
        Some(match *operation {
            Operation::Const(bits) => Scalar::from_bits(prim(), bits),
            Operation::Input(wanted) => input(wanted)?,
            Operation::Unary(op, x) => values[x.0]?.unary(op),
            Operation::Binary(op, a, b) => values[a.0]?.binary(op, values[b.0]?),
            Operation::Select(condition, a, b) => values[if values[condition.0]?.is_true() { a.0 } else { b.0 }]?,
            Operation::Cast(x) => values[x.0]?.cast(prim()),
            Operation::Reinterpret(x) => Scalar::from_bits(prim(), values[x.0]?.to_bits()),
            _ => unreachable!("{operation:?} in the host part"),
        })
    }
}
