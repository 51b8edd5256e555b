//! A kernel's text with its sizes, types and data, all made from one list of choices.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use fastrand::Rng;
use gatherfuse::{Arg, DType, Kernel};

use crate::choices::Choices;
use crate::data::{Argument, Data};
use crate::writer::{INPUTS, Input, Size, Writer};

/// Few enough that ties are common.
const ORDINARY: [f64; 10] = [0.0, -0.0, 0.5, 1.0, 2.0, 3.0, -1.0, -2.5, 0.1, 7.0];
const NOT_FINITE: [f64; 3] = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY];
const FAR: [f64; 8] = [f64::NAN, f64::INFINITY, -1e30, 16777216.0, -8388609.0, 2147483648.0, 4294967296.0, -0.9];
/// Several are small in their low 32 bits.
const HOSTILE: [i64; 7] = [i64::MIN, i64::MAX, 1 << 31, -(1 << 31), 1 << 32, (1 << 32) + 1, (1 << 62) + 2];

/// A size, its value, and the size that is then kept short.
const LONG: [(Size, usize, Size); 5] =
    [("R", 67, "C"), ("R", 131, "C"), ("R", 300, "C"), ("C", 67, "R"), ("C", 131, "R")];

const OPTIONS: [(&str, &str); 4] = [("flag", "bool"), ("other_flag", "bool"), ("shift", "i64"), ("scale", "Wide<T>")];

pub struct Program {
    pub choices: Choices,
    /// With no `#[grad(..)]`.
    pub text: String,
    pub dtype: DType,
    pub is_wild: bool,
    pub may_regroup: bool,
    /// Of the elements, the options and the layouts.
    pub data_seed: u64,
    sizes: BTreeMap<Size, usize>,
    /// The names of the parameters.
    params: Vec<&'static str>,
}

impl Program {
    pub fn new(mut choices: Choices) -> Program {
        let dtype = choices.pick(&[DType::F32, DType::F32, DType::F32, DType::F64, DType::F16, DType::BF16]);
        let (is_wild, is_large, data_seed) = (choices.one_in(3), choices.one_in(150), choices.below(1000) as u64);
        let mut sizes = BTreeMap::from([
            ("R", choices.pick(&[1, 0, 2, 2, 3, 3, 4, 5, 5, 5, 8, 9, 13, 19])),
            ("C", choices.pick(&[1, 0, 2, 3, 3, 4, 4, 5, 5, 7, 8, 9, 9, 17, 20, 35])),
            ("H", choices.pick(&[1, 0, 2, 2, 3, 3, 3, 4, 4, 4, 5, 9])),
            ("W", choices.pick(&[1, 0, 2, 2, 3, 3, 3, 4, 5, 5, 6, 18])),
            ("P", choices.pick(&[1, 0, 2, 2, 2, 2, 3, 3, 3, 5])),
            ("L", choices.pick(&[1, 2, 3])),
        ]);
        // Several tiles of a vector axis, or a block reduction.
        if let Some((long, size, short)) = choices.one_in(6).then(|| choices.pick(&LONG)) {
            sizes.extend([(long, size), (short, sizes[short].min(5))]);
        }
        if is_large {
            // Enough for a second thread to be woken.
            sizes.insert("C", sizes["C"].max(3));
            sizes.insert("R", 33_000 / sizes["C"]);
        }
        let mut writer = Writer::new(&mut choices, &sizes, is_wild);
        let (outputs, statements) = writer.body(is_large);
        let (may_regroup, (params, declarations)) = (writer.may_regroup, parameters(&writer.used).into_iter().unzip());
        let [declarations, outputs] = [declarations, outputs].map(|list: Vec<_>| list.join(", "));
        let text = format!("fn f<T: Float>({declarations}) -> ({outputs}) {{\n    {}\n}}", statements.join("\n    "));
        Program { choices, text, dtype, is_wild, may_regroup, data_seed, sizes, params }
    }

    /// The kernel, with a gradient for each input that one reaches.
    pub fn compile(&self) -> Result<Kernel, String> {
        let compile = |names: &[&str]| {
            let attribute = if names.is_empty() { String::new() } else { format!("#[grad({})] ", names.join(", ")) };
            let kernels = gatherfuse::compile(&(attribute + &self.text));
            kernels.map(|mut kernels| kernels.remove(0)).map_err(|error| error.to_string())
        };
        let floats = INPUTS.iter().filter(|input| ["T", "Wide<T>", "f64"].contains(&input.element));
        let mut names: Vec<_> = floats.map(|input| input.name).filter(|name| self.params.contains(name)).collect();
        loop {
            let is_unreached = |error: &str, name| error.contains(&format!("`{name}` has no gradient"));
            match compile(&names) {
                Err(error) if let Some(at) = names.iter().position(|name| is_unreached(&error, *name)) => {
                    names.remove(at)
                }
                outcome => return outcome,
            };
        }
    }

    /// The arguments, where `T` is `dtype`.
    pub fn arguments(&self, dtype: DType) -> Vec<Argument> {
        let argument = |name: &&str| {
            // Each has its own stream, so that it stays as it is when shrinking drops another.
            let rng = &mut Rng::with_seed(name.bytes().fold(self.data_seed, |seed, byte| seed * 31 + u64::from(byte)));
            match (*name, INPUTS.iter().find(|input| input.name == *name)) {
                (_, Some(input)) if input.shape[0] == "L" => {
                    Argument::List((0..self.sizes["L"]).map(|_| self.tensor(input, dtype, rng)).collect())
                }
                (_, Some(input)) => Argument::Tensor(self.tensor(input, dtype, rng)),
                ("flag" | "other_flag", _) => Argument::Option(Arg::Bool(rng.bool())),
                ("shift", _) => Argument::Option(Arg::Int(integer(rng))),
                ("scale", _) => Argument::Option(Arg::Float(self.float(rng))),
                (size, _) => Argument::Option(Arg::Sizes(vec![self.sizes[size]])),
            }
        };
        self.params.iter().map(argument).collect()
    }

    fn tensor(&self, input: &Input, dtype: DType, rng: &mut Rng) -> Data {
        let size = |size: &Size| self.sizes.get(size).copied().or(size.parse().ok()).unwrap_or_else(|| rng.usize(..7));
        let shape = input.shape.iter().filter(|&&size| size != "L").map(size).collect();
        match input.element {
            "T" => Data::of_floats(dtype, shape, || self.float(rng)),
            "f64" => Data::of_floats(DType::F64, shape, || self.float(rng)),
            "Wide<T>" => {
                let wide = if dtype == DType::F64 { dtype } else { DType::F32 };
                Data::of_floats(wide, shape, || self.float(rng) * 2.5 + 1.5)
            }
            "f32" => Data::of_floats(DType::F32, shape, || rng.choice(FAR).filter(|_| rng.bool()).unwrap_or(1.5)),
            "i64" => Data::of_bits(DType::I64, shape, || integer(rng) as u64),
            "i32" => Data::of_bits(DType::I32, shape, || (integer(rng) as u32).into()),
            "i16" => Data::of_bits(DType::I16, shape, || (integer(rng) as u16).into()),
            "u32" => Data::of_bits(DType::U32, shape, || (integer(rng) as u32).into()),
            "u8" => Data::of_bits(DType::U8, shape, || (integer(rng) as u8).into()),
            _ => Data::of_bits(DType::Bool, shape, || rng.bool().into()),
        }
    }

    fn float(&self, rng: &mut Rng) -> f64 {
        match self.is_wild {
            true if rng.usize(..40) == 0 => NOT_FINITE[rng.usize(..NOT_FINITE.len())],
            true => ORDINARY[rng.usize(..ORDINARY.len())],
            false => 2.0 * rng.f64() - 1.0,
        }
    }
}

fn integer(rng: &mut Rng) -> i64 {
    if rng.usize(..8) == 0 { HOSTILE[rng.usize(..HOSTILE.len())] } else { rng.i64(-1..6) }
}

/// The name and declaration of each parameter. `y` always gives `T` its type, and a size that no input has is an option.
fn parameters(used: &BTreeSet<String>) -> Vec<(&'static str, String)> {
    let inputs = || INPUTS.iter().filter(|input| input.name == "y" || used.contains(input.name));
    let tensors = inputs().map(|&Input { name, element, shape }| match shape {
        ["L", shape @ ..] => (name, format!("{name}: [{element}[{}]; L]", shape.join(", "))),
        _ => (name, format!("{name}: {element}[{}]", shape.join(", "))),
    });
    let sizes = ["R", "H", "W", "P"].into_iter().filter(|size| !inputs().any(|input| input.shape.contains(size)));
    let options = sizes.map(|size| (size, "Size")).chain(OPTIONS).filter(|(name, _)| used.contains(*name));
    tensors.chain(options.map(|(name, ty)| (name, format!("{name}: {ty}")))).collect()
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\nwith T = {} and sizes {:?}", self.text, self.dtype, self.sizes)
    }
}
