//! Gives each variable a virtual register, or an immediate if it is a constant. A vector has one for each lane.

use std::collections::{BTreeMap, HashMap};

use gatherfuse_ir::{Prim, Scalar};
use gatherfuse_schedule::loops::{Kernel, Var};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Class {
    Of(Prim),
    /// The bits of an f16, between a load or store and a conversion.
    Half,
}

impl From<Prim> for Class {
    fn from(prim: Prim) -> Class {
        Class::Of(prim)
    }
}

impl Class {
    pub fn ty(self) -> &'static str {
        match self {
            Class::Of(Prim::Bool) => "pred",
            Class::Of(Prim::I32) => "s32",
            Class::Of(Prim::I64) => "s64",
            Class::Of(Prim::F32) => "f32",
            Class::Of(Prim::F64) => "f64",
            Class::Half => "b16",
        }
    }

    pub fn prefix(self) -> &'static str {
        match self {
            Class::Of(Prim::Bool) => "%p",
            Class::Of(Prim::I32) => "%r",
            Class::Of(Prim::I64) => "%rd",
            Class::Of(Prim::F32) => "%f",
            Class::Of(Prim::F64) => "%fd",
            Class::Half => "%h",
        }
    }
}

/// The suffix of an instruction that works on `prim`.
pub(super) fn suffix(prim: Prim) -> &'static str {
    Class::Of(prim).ty()
}

/// Floats are written as their bits, which is exact.
pub(super) fn immediate(value: Scalar) -> String {
    match value {
        Scalar::F32(x) => format!("0f{:08X}", x.to_bits()),
        Scalar::F64(x) => format!("0d{:016X}", x.to_bits()),
        // Its magnitude is not a signed literal.
        Scalar::I64(i64::MIN) => "0x8000000000000000".into(),
        _ => value.to_i64().to_string(),
    }
}

/// Writes the body of one entry.
pub(super) struct Writer<'k> {
    pub kernel: &'k Kernel,
    pub counts: BTreeMap<Class, usize>,
    registers: HashMap<Var, String>,
    pub vectors: HashMap<Var, Vec<String>>,
    pub constants: HashMap<Var, Scalar>,
    pub labels: usize,
    /// The current block so far.
    pub lines: Vec<String>,
}

impl<'k> Writer<'k> {
    pub fn new(kernel: &'k Kernel) -> Self {
        let (counts, registers, vectors, constants, lines) = Default::default();
        Writer { kernel, counts, registers, vectors, constants, labels: 0, lines }
    }

    pub fn write(&mut self, text: impl ToString) {
        self.lines.push(text.to_string());
    }

    pub fn prim(&self, var: Var) -> Prim {
        let ty = self.kernel.ty(var);
        assert!(!ty.is_vector, "on a GPU, a vector is only loaded or stored");
        ty.prim
    }

    pub fn fresh(&mut self, class: impl Into<Class>) -> String {
        let class = class.into();
        let count = self.counts.entry(class).or_default();
        *count += 1;
        format!("{}{}", class.prefix(), *count - 1)
    }

    /// The register of `var`, into which a constant is moved first.
    pub fn register(&mut self, var: Var) -> String {
        if let Some(register) = self.registers.get(&var) {
            return register.clone();
        }
        let register = self.fresh(self.prim(var));
        match self.constants.get(&var) {
            Some(&Scalar::Bool(value)) => self.write(format!("setp.ne.s32 {register}, {}, 0;", u8::from(value))),
            Some(&value) => self.write(format!("mov.{} {register}, {};", suffix(value.prim()), immediate(value))),
            None => _ = self.registers.insert(var, register.clone()),
        }
        register
    }

    /// The register of each lane of a vector, or that of a scalar.
    pub fn lanes(&mut self, var: Var) -> Vec<String> {
        let ty = self.kernel.ty(var);
        if !ty.is_vector {
            return vec![self.register(var)];
        }
        if !self.vectors.contains_key(&var) {
            let lanes = (0..ty.width()).map(|_| self.fresh(ty.prim)).collect();
            self.vectors.insert(var, lanes);
        }
        self.vectors[&var].clone()
    }

    /// `var` where an immediate is allowed.
    pub fn operand(&mut self, var: Var) -> String {
        match self.constants.get(&var) {
            Some(&value) if value.prim() != Prim::Bool => immediate(value),
            _ => self.register(var),
        }
    }
}
