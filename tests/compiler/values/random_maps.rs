//! Random maps and reductions with no tap form, which must have the interpreter's bits however they are scheduled.

use gatherfuse::DType::*;
use gatherfuse::Tensor;
use gatherfuse::ndarray::{ArrayD, Axis};

use super::case::case;
use super::data::{noise, tensor};

/// Few enough that ties are common.
const ORDINARY: &[f64] = &[0.0, -0.0, 0.5, 1.0, 2.0, 3.0, -1.0, -2.5, 0.1, 7.0];
const RARE: &[f64] = &[f64::NAN, f64::INFINITY, f64::NEG_INFINITY];

struct Writer {
    noise: Box<dyn Iterator<Item = f64>>,
    /// The indices in scope, each with the size that it ranges over.
    axes: Vec<(String, &'static str)>,
}

impl Writer {
    fn below(&mut self, count: usize) -> usize {
        (self.noise.next().unwrap() * count as f64) as usize
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    /// Usually an index that ranges over `size`; otherwise any integer.
    fn index(&mut self, size: &str, depth: u32) -> String {
        let fitting: Vec<_> = self.axes.iter().filter(|axis| axis.1 == size).map(|axis| axis.0.clone()).collect();
        match fitting.is_empty() || self.below(6) == 0 {
            true => format!("({}) % 5", self.integer(depth.min(2))),
            false => self.pick(&fitting),
        }
    }

    fn read(&mut self, name: &str, depth: u32) -> String {
        format!("{name}[{}, {}]", self.index("R", depth), self.index("C", depth))
    }

    fn reduction(&mut self, kinds: &[&str], body: impl FnOnce(&mut Self) -> String) -> String {
        let (kind, name, size) = (self.pick(kinds), format!("i{}", self.axes.len()), self.pick(&["R", "C", "C", "3"]));
        let end = if size == "3" && self.below(3) == 0 { format!("({}) % 4", self.integer(0)) } else { size.into() };
        self.axes.push((name.clone(), size));
        let body = body(self);
        self.axes.pop();
        format!("{kind}({name} in 0..{end} => {body})")
    }

    /// Which form to write: one of the first `leaves` at the bottom, and none of the `reductions` under three loops.
    fn form(&mut self, depth: u32, leaves: usize, operations: usize, reductions: usize) -> usize {
        let reductions = if self.axes.len() < 3 { reductions } else { 0 };
        if depth == 0 { self.below(leaves) } else { leaves + self.below(operations + reductions) }
    }

    fn float(&mut self, depth: u32) -> String {
        let less = depth.saturating_sub(1);
        match self.form(depth, 5, 9, 3) {
            0 => format!("y[{}]", self.index("C", 0)),
            1 => format!("z[{}]", self.index("R", 0)),
            2 => format!("({} as Wide<T>)", self.pick(ORDINARY)),
            3..=5 => self.read("x", less),
            6 | 7 => format!("({} {} {})", self.float(less), self.pick(&["+", "-", "*", "/"]), self.float(less)),
            8 | 9 => format!("{}({}, {})", self.pick(&["min", "max"]), self.float(less), self.float(less)),
            10 => format!("{}({})", self.pick(&["-", "abs", "sqrt", "floor", "round", "atan"]), self.float(less)),
            11 => format!("if {} {{ {} }} else {{ {} }}", self.condition(less), self.float(less), self.float(less)),
            12 => format!("(({} + {} as f64) as Wide<T>)", self.read("w", less), self.float(less)),
            13 => format!("({} as Wide<T>)", self.integer(less)),
            // A sum of minima is no sum of taps.
            _ => self.reduction(&["sum", "max", "min"], |this| format!("min({}, 9)", this.float(less))),
        }
    }

    fn integer(&mut self, depth: u32) -> String {
        let less = depth.saturating_sub(1);
        match self.form(depth, 2, 4, 4) {
            0 if !self.axes.is_empty() => self.pick(&self.axes.clone()).0,
            0 | 1 => self.below(4).to_string(),
            2 => self.read("n", less),
            3 => format!("({} {} {})", self.integer(less), self.pick(&["+", "-", "*", "/"]), self.integer(less)),
            4 => format!("({} as i64)", self.float(less)),
            5 => format!("if {} {{ {} }} else {{ -1 }}", self.condition(less), self.integer(less)),
            6 => self.reduction(&["sum", "max", "argmin"], |this| this.integer(less)),
            _ => self.reduction(&["argmax", "argmin"], |this| this.float(less)),
        }
    }

    fn condition(&mut self, depth: u32) -> String {
        let less = depth.saturating_sub(1);
        match self.form(depth, 1, 5, 2) {
            0 => self.read("on", 0),
            1 | 2 => format!("({} {} {})", self.float(less), self.pick(&["<", "<=", "==", "!="]), self.float(less)),
            3 => format!("({} < {})", self.integer(less), self.integer(less)),
            4 => format!("({} {} {})", self.condition(less), self.pick(&["&&", "||"]), self.condition(less)),
            5 => format!("!{}", self.condition(less)),
            _ => self.reduction(&["any"], |this| this.condition(less)),
        }
    }

    fn kernel(&mut self) -> String {
        let sizes = self.pick(&[&["R", "C"][..], &["C"], &["R"], &["C", "3"], &["C", "R"], &[]]);
        self.axes = (0..).zip(sizes).map(|(number, &size)| (format!("i{number}"), size)).collect();
        let index = Vec::from_iter(self.axes.iter().map(|axis| axis.0.as_str())).join(", ");
        let (shape, index) = (sizes.join(", "), if sizes.is_empty() { index } else { format!("[{index}]") });
        let (a, b, c) = (self.float(4), self.integer(3), self.condition(3));
        format!(
            "fn f<T: Float>(x: T[R, C], y: T[C], z: T[R], w: f64[R, C], n: i64[R, C], on: bool[R, C])
                -> (a: T[{shape}], b: i64[{shape}], c: bool[{shape}]) {{
                a{index} = {a};
                b{index} = {b};
                c{index} = {c};
            }}"
        )
    }

    fn values(&mut self, count: usize) -> Vec<f64> {
        (0..count).map(|_| if self.below(40) == 0 { self.pick(RARE) } else { self.pick(ORDINARY) }).collect()
    }
}

/// The same elements, with the last axis running backwards in memory.
fn reversed(x: &Tensor) -> Option<Tensor> {
    let mut flipped: ArrayD<f32> = x.as_array()?.clone();
    flipped.invert_axis(Axis(1));
    Some(flipped.into())
}

/// `GATHERFUSE_RANDOM_MAPS` sets how many.
#[test]
fn random_maps_have_the_interpreters_bits() {
    for seed in 0..std::env::var("GATHERFUSE_RANDOM_MAPS").map_or(60, |count| count.parse().unwrap()) {
        let mut writer = Writer { noise: Box::new(noise(1000 + seed)), axes: vec![] };
        let (source, ty) = (writer.kernel(), writer.pick(&[F32, F32, F32, F64, F16]));
        let (rows, columns) = (writer.pick(&[0, 1, 2, 5, 5, 8]), writer.pick(&[0, 1, 3, 4, 9, 17, 17]));
        println!("seed {seed}, {ty}, {rows} x {columns}: {source}");
        let mut filled = |ty, shape: &[usize]| tensor(ty, shape, &writer.values(shape.iter().product()));
        let x = filled(ty, &[rows, columns]);
        let call = case(&source).with(reversed(&x).filter(|_| seed % 3 == 0).unwrap_or(x));
        let call = call.with(filled(ty, &[columns])).with(filled(ty, &[rows]));
        [F64, I64, Bool].into_iter().fold(call, |call, ty| call.with(filled(ty, &[rows, columns]))).agrees_exactly();
    }
}
