//! The tensors that a program may read, and the indices that it reads them at.

use super::{Axis, Kind, Readable, Size, Writer};

pub struct Input {
    pub name: &'static str,
    pub element: &'static str,
    /// A list starts with `L`.
    pub shape: &'static [Size],
}

const fn input(name: &'static str, element: &'static str, shape: &'static [Size]) -> Input {
    Input { name, element, shape }
}

/// `far` holds coordinates that no index can: it is read only to be cast.
pub const INPUTS: &[Input] = &[
    input("y", "T", &["C"]),
    input("x", "T", &["R", "C"]),
    input("z", "T", &["R"]),
    input("w", "f64", &["R", "C"]),
    input("square", "T", &["C", "C"]),
    input("at", "Wide<T>", &["R", "2"]),
    input("planes", "T", &["C", "H", "W"]),
    input("pixels", "T", &["H", "W", "C"]),
    input("batch", "T", &["2", "C", "H", "W"]),
    input("levels", "T", &["L", "C", "G[L]"]),
    input("n", "i64", &["R", "C"]),
    input("rows", "i64", &["R"]),
    input("words", "i32", &["C"]),
    input("bytes", "u8", &["R", "2"]),
    input("shorts", "i16", &["R"]),
    input("codes", "u32", &["C"]),
    input("on", "bool", &["R", "C"]),
    input("far", "f32", &["R", "2"]),
];

pub(super) fn inputs() -> Vec<Readable> {
    let readable = INPUTS.iter().filter(|input| input.name != "far").map(|&Input { name, element, shape }| {
        let kind = match element {
            "bool" => Kind::Condition,
            "i64" | "i32" | "i16" | "u32" | "u8" => Kind::Integer,
            _ => Kind::Float,
        };
        Readable { name: name.into(), kind, shape: shape.to_vec(), cost: 1 }
    });
    readable.collect()
}

impl Writer<'_> {
    pub(super) fn read(&mut self, kind: Kind, depth: u32) -> String {
        let tensor = self.tensor(|tensor| tensor.kind == kind);
        let index: Vec<_> = tensor.shape.iter().map(|size| self.index(size, depth)).collect();
        self.element(&tensor, &index)
    }

    /// `let`s are the likeliest, and then the inputs that the indices in scope fit.
    pub(super) fn tensor(&mut self, suits: impl Fn(&Readable) -> bool) -> Readable {
        let weight = |tensor: &Readable| match tensor {
            _ if !suits(tensor) || !self.affords(tensor.cost) => 0,
            _ if tensor.name.starts_with("shared") => 12,
            _ if tensor.shape.iter().all(|&size| self.axes.iter().any(|axis| axis.size == size)) => 4,
            _ => 1,
        };
        let weights: Vec<_> = self.readable.iter().map(weight).collect();
        let tensor = self.readable[self.choices.weighted(&weights)].clone();
        self.peak = self.peak.max(self.repeats * tensor.cost);
        tensor
    }

    pub(super) fn element(&mut self, tensor: &Readable, index: &[String]) -> String {
        let read = self.named(&tensor.name) + &subscript(index);
        if tensor.name == "w" { format!("({read} as Wide<T>)") } else { read }
    }

    pub(super) fn index(&mut self, size: Size, depth: u32) -> String {
        self.part(|this| {
            let fitting: Vec<_> = this.axes.iter().filter(|axis| axis.size == size).cloned().collect();
            let (fits, any, deep) = (fitting.len().min(1), this.axes.len().min(1), depth.min(1) as usize);
            let less = depth.saturating_sub(1).min(2);
            match this.choices.weighted(&[1, 30 * fits, 3 * any, 2 * any, 1, 2 * deep, 2 * deep, 3 * deep]) {
                0 => "0".into(),
                1 => this.choices.pick(&fitting).name,
                2 => match this.choices.pick(&this.axes) {
                    Axis { name, has_written_range: true, .. } => name,
                    Axis { name, .. } => format!("{name} + 0"),
                },
                3 => this.choices.pick(&this.axes).name + this.choices.pick(&[" + 1", " - 1", " * 2", " / 2", " % 3"]),
                4 => this.choices.pick(&["1", "2", "-1"]).into(),
                5 => format!("{} % 5", this.integer(less + 1)),
                6 => format!("{} + 0", this.integer(less + 1)),
                _ => this.coordinate(less),
            }
        })
    }

    /// An index that is cast from a float.
    pub(super) fn coordinate(&mut self, depth: u32) -> String {
        let place = match self.choices.weighted(&[3, 2, 2]) {
            2 => format!("{} * 3", self.float(depth)),
            form => format!("{}[{}, {}]", self.named(["at", "far"][form]), self.index("R", 0), self.index("2", 0)),
        };
        format!("({}({place}) as i64)", self.choices.pick(&["", "floor", "floor", "round", "ceil"]))
    }
}

pub(super) fn subscript(index: &[String]) -> String {
    if index.is_empty() { String::new() } else { format!("[{}]", index.join(", ")) }
}
