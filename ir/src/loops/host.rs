//! Evaluates the host part of a kernel.

use super::{Geometry, Input, Kernel, Operation};
use crate::Scalar;

/// What one launch needs to be told.
pub struct HostValues {
    pub geometry: Geometry<usize>,
    pub arguments: Vec<u64>,
}

impl Kernel {
    /// The geometry depends on no address or stride, so a plan may answer 0 for those.
    pub fn evaluate(&self, input: impl Fn(Input) -> Scalar) -> HostValues {
        // Host variables are numbered first, in order.
        let mut values: Vec<Scalar> = Vec::with_capacity(self.host.len());
        for (var, operation) in &self.host {
            let prim = self.ty(*var).prim;
            values.push(match *operation {
                Operation::Const(bits) => Scalar::from_bits(prim, bits),
                Operation::Input(wanted) => input(wanted),
                Operation::Unary(op, x) => values[x.0].unary(op),
                Operation::Binary(op, a, b) => values[a.0].binary(op, values[b.0]),
                Operation::Select(condition, a, b) => values[if values[condition.0].is_true() { a.0 } else { b.0 }],
                Operation::Cast(x) => values[x.0].cast(prim),
                Operation::Reinterpret(x) => Scalar::from_bits(prim, values[x.0].to_bits()),
                _ => unreachable!("{operation:?} in the host part"),
            });
        }
        HostValues {
            geometry: self.geometry.map(|var| values[var.0].to_i64().max(0) as usize),
            arguments: self.arguments.iter().map(|var| values[var.0].to_bits()).collect(),
        }
    }
}
