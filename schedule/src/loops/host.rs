//! Evaluates the host part of a kernel: first what sizes its memory, and then the rest, once that has a place.
//!
//! Every call pays for this, so values are the words that arguments travel in, and the steps are sorted beforehand.

use super::{Geometry, Input, Kernel, Operation, Var, VarInfo};
use gatherfuse_ir::{Prim, Scalar};

/// What one launch needs to be told.
pub struct HostValues {
    pub geometry: Geometry<usize>,
    pub arguments: Vec<u64>,
}

/// The order in which a host part is evaluated. Its variables are numbered first, so each is its own position.
#[derive(Clone, Debug)]
pub(crate) struct Steps {
    /// A word for each variable, which is zero unless that is a constant.
    constants: Vec<u64>,
    /// Those that depend on no address.
    measuring: Vec<Step>,
    placing: Vec<Step>,
}

#[derive(Clone, Debug)]
struct Step {
    var: Var,
    operation: Operation,
    /// Of the first operand.
    prim: Prim,
}

impl Steps {
    pub(super) fn new(vars: &[VarInfo], host: &[(Var, Operation)], geometry: Geometry<Var>) -> Steps {
        let mut steps = Steps { constants: vec![0; host.len()], measuring: vec![], placing: vec![] };
        let mut needs_place = vec![false; host.len()];
        for (var, operation) in host {
            let operands = operation.operands();
            let prim = vars[operands.first().unwrap_or(var).0].ty.prim;
            needs_place[var.0] = operands.iter().any(|operand| needs_place[operand.0])
                || matches!(operation, Operation::Input(Input::Address(_) | Input::InterLaunch | Input::Status));
            let step = Step { var: *var, operation: operation.clone(), prim };
            match *operation {
                Operation::Const(bits) => steps.constants[var.0] = Scalar::from_bits(prim, bits).to_bits(),
                _ if needs_place[var.0] => steps.placing.push(step),
                _ => steps.measuring.push(step),
            }
        }
        geometry.map(|var| assert!(!needs_place[var.0], "a geometry depends on no address"));
        steps
    }
}

/// The part of a host part that depends on no address.
pub struct Measured<'k> {
    kernel: &'k Kernel,
    words: Vec<u64>,
}

impl Kernel {
    pub fn evaluate(&self, input: impl Fn(Input) -> Scalar) -> HostValues {
        self.measure(&input).complete(input)
    }

    /// Asks for no address.
    pub fn measure(&self, input: impl Fn(Input) -> Scalar) -> Measured<'_> {
        let mut measured = Measured { kernel: self, words: self.steps.constants.clone() };
        measured.take(&self.steps.measuring, &input);
        measured
    }
}

impl Measured<'_> {
    pub fn geometry(&self) -> Geometry<usize> {
        self.kernel.geometry.map(|var| (self.words[var.0] as i64).max(0) as usize)
    }

    pub fn complete(mut self, input: impl Fn(Input) -> Scalar) -> HostValues {
        self.take(&self.kernel.steps.placing, &input);
        let arguments = self.kernel.arguments.iter().map(|var| self.words[var.0]).collect();
        HostValues { geometry: self.geometry(), arguments }
    }

    fn take(&mut self, steps: &[Step], input: &dyn Fn(Input) -> Scalar) {
        let words = self.words.as_mut_slice();
        for &Step { var, ref operation, prim } in steps {
            let (value, result) = (|x: Var| Scalar::from_bits(prim, words[x.0]), || self.kernel.ty(var).prim);
            words[var.0] = match *operation {
                Operation::Input(wanted) => input(wanted).to_bits(),
                // Nearly every step is one of these.
                Operation::Binary(op, a, b) if prim == Prim::I64 => {
                    op.of_integers(words[a.0] as _, words[b.0] as _) as _
                }
                Operation::Binary(op, a, b) => value(a).binary(op, value(b)).to_bits(),
                Operation::Unary(op, x) => value(x).unary(op).to_bits(),
                Operation::Select(condition, a, b) => words[if value(condition).is_true() { a.0 } else { b.0 }],
                Operation::Cast(x) => value(x).cast(result()).to_bits(),
                Operation::Reinterpret(x) => Scalar::from_bits(result(), words[x.0]).to_bits(),
                _ => unreachable!("{operation:?} in the host part"),
            };
        }
    }
}
