//! The body of a kernel: `let`s, perhaps a `require`, and outputs.

use super::reads::subscript;
use super::{Kind, Readable, Size, Writer};

const SHAPES: &[&[Size]] = &[
    &["C"],
    &[],
    &["R"],
    &["R"],
    &["R", "C"],
    &["R", "C"],
    &["C", "R"],
    &["C", "C"],
    &["R", "C", "P"],
    &["C", "H", "W"],
    &["R", "C", "P", "2"],
    &["R", "P", "C"],
];

/// The ranges of scans along `c`.
const RUNNING: [&str; 7] = ["0..c", "0..=c", "c..C", "c + 1..C", "1..2 * c", "c - 1..R", "0..C - c"];

impl Writer<'_> {
    /// The declarations of the outputs, and the statements. A large program has one shallow map over `R` and `C`.
    pub fn body(&mut self, is_large: bool) -> (Vec<String>, Vec<String>) {
        let (mut outputs, mut statements) = (vec![], vec![]);
        while !is_large
            && statements.len() < 3
            && let Some(statement) = self.part(Self::preamble)
        {
            statements.push(statement);
        }
        if !is_large && !self.is_wild {
            let mut last = ("x".to_owned(), 1);
            while statements.len() < 8
                && let Some(statement) = self.part(|this| this.stage(&mut last, !statements.is_empty()))
            {
                statements.push(statement);
            }
        }
        let mut shape = if is_large { self.choices.pick(&SHAPES[4..7]) } else { self.shape() };
        let mut next = Some(self.part(|this| this.output(Kind::Float, shape, is_large)));
        while let Some((declaration, statement)) = next {
            outputs.push(declaration);
            statements.push(statement);
            next = self.part(|this| {
                let form = this.choices.weighted(&if is_large || outputs.len() == 3 { [1, 0, 0] } else { [6, 3, 1] });
                shape = if form == 2 { this.shape() } else { shape };
                let kind = (form > 0).then(|| this.kind())?;
                Some(this.output(kind, shape, false))
            });
        }
        (outputs, statements)
    }

    fn shape(&mut self) -> &'static [Size] {
        let elements = |shape: &[Size]| shape.iter().map(|size| self.steps(size)).product();
        let affordable: Vec<_> = SHAPES.iter().copied().filter(|shape| self.affords(elements(shape))).collect();
        self.choices.pick(&affordable)
    }

    fn kind(&mut self) -> Kind {
        [Kind::Float, Kind::Integer, Kind::Condition][self.choices.weighted(&[4, 2, 1])]
    }

    fn preamble(&mut self) -> Option<String> {
        match self.choices.weighted(&[16, 12, 1]) {
            0 => None,
            1 => Some(self.shared()),
            _ => {
                let (row, end) = (self.bind("R", true).name, self.named("R"));
                let (condition, detail) = (format!("{} || {row} != 2", self.condition(2)), self.integer(1));
                Some(format!("require[{row} in 0..{end}]({condition}, \"row {{}} has {{}}\", {row}, {detail});"))
            }
        }
    }

    fn shared(&mut self) -> String {
        let (name, kind, mut shape) = (self.fresh("shared"), self.kind(), self.shape().to_vec());
        let range = |&size| format!("{} in 0..{}", self.bind(size, true).name, self.named(size));
        let mut ranges: Vec<_> = shape.iter().map(range).collect();
        let is_ragged = self.choices.one_in(4);
        if is_ragged {
            let (size, end) = self.extent(&[]);
            ranges.push(format!("{} in 0..{end}", self.bind(size, true).name));
            shape.push(size);
        }
        self.peak = self.repeats;
        let value = self.definition(kind, 2);
        self.readable.push(Readable { name: name.clone(), kind, shape, cost: self.peak / self.repeats });
        let storage = if is_ragged || ranges.is_empty() { "" } else { self.storage() };
        format!("{storage}let {name}{} = {value};", subscript(&ranges))
    }

    fn storage(&mut self) -> &'static str {
        self.choices.pick(&["", "", "#[store] ", "#[inline] "])
    }

    /// Perhaps one more stage over `R` and `C`, which reads the one before at other places, or reduces it. `previous` is
    /// that one's name and cost.
    fn stage(&mut self, previous: &mut (String, usize), is_begun: bool) -> Option<String> {
        (self.choices.weighted(&[3, if is_begun { 5 } else { 1 }]) == 1).then_some(())?;
        let ((last, cost), elements) = (previous.clone(), self.steps("R") * self.steps("C"));
        let moved = ["c - 1", "c + 1", "C - 1 - c", "c / 2", "2 * c", "abs(c - 2)", "min(c + 1, C - 1)", "(c + r) % 3"];
        let (place, row) = (self.choices.pick(&moved), self.choices.pick(&["r", "r", "r - 1", "R - 1 - r"]));
        let (reads, value) = match self.choices.below(9) {
            0 => (2, format!("0.5 * {last}[r, c] + 0.25 * {last}[{row}, {place}]")),
            1 => (2, format!("{last}[r, c] * sin({last}[{row}, {place}])")),
            2 => (3, format!("sum(j in 0..3 => y[j] * {last}[{row}, c + j - 1]) / 2")),
            3 => (3, format!("atan(sum(j in 0..2 => sin({last}[r, 2 * c + j])))")),
            4 => (
                self.steps("C"),
                format!("sin(sum(d in 0..C => if 3 * c < C && d + c < C {{ {last}[r, d / 2] }} else {{ 0 }}))"),
            ),
            6 | 7 => {
                let (range, kind) =
                    (self.choices.pick(&RUNNING), self.choices.pick(&["sum", "prod", "prod", "max", "min"]));
                (self.steps("C"), format!("atan({kind}(d in {range} => cos({last}[{row}, d])))"))
            }
            8 => {
                let row = format!("let e[d in 0..C] = cos({last}[{row}, d]); let all[] = sum(d => e[d] * e[d]);");
                (self.steps("C") + 1, format!("{{ {row} e[{place}] / (1 + all) }}"))
            }
            _ => (self.steps("C") + 1, format!("{last}[r, {place}] - sum(d in 0..C => {last}[r, d]) / (C + 1)")),
        };
        self.affords(elements * cost * reads).then_some(())?;
        self.named("x");
        self.may_regroup |= value.contains("sum(") || value.contains("prod(");
        let (name, cost) = (self.fresh("shared"), cost * reads);
        *previous = (name.clone(), cost);
        self.readable.push(Readable { name: name.clone(), kind: Kind::Float, shape: vec!["R", "C"], cost });
        Some(format!("{}let {name}[r in 0..R, c in 0..C] = {value};", self.storage()))
    }

    fn output(&mut self, kind: Kind, shape: &[Size], is_large: bool) -> (String, String) {
        let fields = (!is_large && self.choices.one_in(5)).then(|| self.choices.pick(&["2", "3", "4"]));
        let shape: Vec<_> = shape.iter().copied().chain(fields).collect();
        let index: Vec<_> = shape.iter().map(|size| self.bind(size, false).name).collect();
        let sizes: Vec<_> = shape.iter().map(|size| self.named(size)).collect();
        let element = match kind {
            Kind::Float => "T",
            Kind::Integer => self.choices.pick(&["i64", "i64", "i64", "u64", "i32", "u32", "i16", "u16", "i8", "u8"]),
            Kind::Condition => "bool",
        };
        let depth = if is_large { 1 } else { self.choices.pick(&[2, 3, 3, 4]) };
        if kind == Kind::Float && !self.is_wild && !index.is_empty() && self.choices.one_in(6) {
            let name = self.fresh("result");
            return (format!("{name}: T[{}]", sizes.join(", ")), self.scatter(&name, &shape, &index));
        }
        let (name, value) = (self.fresh("result"), self.definition(kind, depth));
        (format!("{name}: {element}[{}]", sizes.join(", ")), format!("{name}{} = {value};", subscript(&index)))
    }

    /// Fills the output `name` from a loop over its own `axes`, at once or through a `let`.
    fn scatter(&mut self, name: &str, shape: &[Size], axes: &[String]) -> String {
        self.axes.iter_mut().for_each(|axis| axis.has_written_range = true);
        let ranges = Vec::from_iter(axes.iter().zip(shape).map(|(axis, size)| format!("{axis} in 0..{size}")));
        let target = if self.choices.one_in(3) { self.fresh("total") } else { name.into() };
        let index = Vec::from_iter(shape.iter().map(|size| self.index(size, 2)));
        let operator = self.choices.pick(&["+=", "+=", "max=", "min="]);
        let mut step = format!("{target}{} {operator} {};", subscript(&index), self.float(2));
        if self.choices.one_in(3) {
            step = format!("if {} {{ {step} }}", self.condition(1));
        }
        let (scatter, axes) = (format!("for {} {{ {step} }}", ranges.join(", ")), subscript(axes));
        self.may_regroup = true;
        match target == name {
            true => scatter,
            false => {
                format!("let {target}: Wide<T>[{}]; {scatter} {name}{axes} = atan({target}{axes});", shape.join(", "))
            }
        }
    }

    fn definition(&mut self, kind: Kind, depth: u32) -> String {
        let lane = self.axes.iter().find(|axis| axis.size == "C").cloned();
        match lane.filter(|_| kind == Kind::Float && !self.is_wild && self.choices.one_in(2)) {
            Some(lane) => self.around_taps(&lane),
            None => self.expression(kind, depth),
        }
    }
}
