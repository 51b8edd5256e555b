//! Expressions of each kind, at most `depth` operations deep.

use super::{Kind, Size, Writer};

impl Writer<'_> {
    pub(super) fn expression(&mut self, kind: Kind, depth: u32) -> String {
        match kind {
            Kind::Float => self.float(depth),
            Kind::Integer => self.integer(depth),
            Kind::Condition => self.condition(depth),
        }
    }

    /// A position among the weights of the leaves, and then of the forms with operands.
    fn form(&mut self, depth: u32, leaves: &[usize], others: &[usize]) -> usize {
        let others = others.iter().map(|weight| weight * depth.min(3) as usize);
        self.choices.weighted(&Vec::from_iter(leaves.iter().copied().chain(others)))
    }

    pub(super) fn float(&mut self, depth: u32) -> String {
        let (less, wild, loops) = (depth.saturating_sub(1), usize::from(self.is_wild), usize::from(self.affords(2)));
        self.part(|this| match this.form(depth, &[1, 2, 14, 1], &[3, 7, 2, 3, 3, 3, 1, 1, 1, wild, 1, 5 * loops]) {
            0 => "(1 as Wide<T>)".into(),
            1 => format!("({} as Wide<T>)", this.choices.pick(&["0.0", "-0.0", "0.5", "2.0", "-2.5", "0.1"])),
            2 => this.read(Kind::Float, depth.min(1)),
            3 => this.named("scale"),
            4 => this.read(Kind::Float, depth + 1),
            5 => format!("({} {} {})", this.float(less), this.choices.pick(&["+", "-", "*", "*"]), this.float(less)),
            6 if this.is_wild => format!("({} / {})", this.float(less), this.float(less)),
            6 => format!("({} / (1 + abs({})))", this.float(less), this.float(less)),
            7 => format!("{}({}, {})", this.choices.pick(&["min", "max"]), this.float(less), this.float(less)),
            8 => this.function(less),
            9 => this.choice(Kind::Float, less),
            10 => format!("(({} as f64 + {} as f64) as Wide<T>)", this.float(less), this.float(less)),
            11 => format!("(({}{}) as Wide<T>)", this.integer(less), if this.is_wild { "" } else { " % 3" }),
            12 => {
                let (name, value) = (this.fresh("t"), this.float(less));
                format!("({{ let {name} = {value}; {name} * {} - {name} }})", this.float(less))
            }
            13 => this.choices.pick(&["detach(#)", "round_like(#, y)"]).replace('#', &this.float(less)),
            14 => this.interpolation(less),
            _ => this.float_reduction(less),
        })
    }

    fn function(&mut self, depth: u32) -> String {
        let total = ["(-#)", "abs(#)", "abs(#)", "floor(#)", "round(#)", "ceil(#)", "atan(#)"];
        let others = match self.is_wild {
            true => ["sqrt(#)", "sqrt(#)", "exp(min(#, 3))", "log2(#)", "sin(#)"],
            false => ["sqrt(1 + abs(#))", "clamp(#, -0.5, 0.5)", "exp(min(#, 1))", "log2(1 + abs(#))", "cos(#)"],
        };
        self.choices.pick(&[&total[..], &others].concat()).replace('#', &self.float(depth))
    }

    fn float_reduction(&mut self, depth: u32) -> String {
        let kind = self.choices.pick(&["sum", "sum", "sum", "sum", "max", "max", "min", "min", "prod"]);
        if kind == "prod" {
            return self.reduction(kind, |this| format!("cos(atan({}))", this.float(depth)));
        }
        // A sum of minima is no sum of taps.
        let has_minima = self.is_wild || (kind == "sum" && !self.choices.one_in(2));
        self.may_regroup |= kind == "sum" && !has_minima;
        let reduction = self.reduction(kind, |this| match this.float(depth) {
            term if has_minima && kind == "sum" => format!("min({term}, 9)"),
            term => term,
        });
        if self.is_wild || kind == "sum" { reduction } else { format!("clamp({reduction}, -9, 9)") }
    }

    pub(super) fn integer(&mut self, depth: u32) -> String {
        let (less, any, loops) = (depth.saturating_sub(1), self.axes.len().min(1), usize::from(self.affords(2)));
        self.part(|this| match this.form(depth, &[1, 2, 5 * any, 5, 1], &[1, 4, 1, 2, 1, 1, loops, 2 * loops]) {
            0 => "1".into(),
            1 => this.choices.pick(&["0", "2", "3", "(-1)", "4294967296", "9223372036854775807"]).into(),
            2 => this.choices.pick(&this.axes).name,
            3 => this.read(Kind::Integer, 0),
            4 => {
                let name = this.choices.pick(&["shift", "C", "R"]);
                this.named(name)
            }
            5 => this.read(Kind::Integer, depth),
            6 => {
                let operator = this.choices.pick(&["+", "+", "-", "*", "/", "%", "&", "|", "^", "<<", ">>"]);
                format!("({} {operator} {})", this.integer(less), this.integer(less))
            }
            7 => format!("{}({}, {})", this.choices.pick(&["min", "max"]), this.integer(less), this.integer(less)),
            8 => this.coordinate(less),
            9 => this.choice(Kind::Integer, less),
            10 => format!("({} as i64)", this.condition(less)),
            11 => {
                let kind = this.choices.pick(&["sum", "prod", "max", "min", "argmin"]);
                this.reduction(kind, |this| this.integer(less))
            }
            _ => {
                let kind = this.choices.pick(&["argmax", "argmin"]);
                this.reduction(kind, |this| this.float(less))
            }
        })
    }

    pub(super) fn condition(&mut self, depth: u32) -> String {
        let (less, loops) = (depth.saturating_sub(1), usize::from(self.affords(2)));
        let comparisons = ["<", "<=", "==", "!="];
        self.part(|this| match this.form(depth, &[2, 1, 3], &[4, 3, 2, 1, loops]) {
            0 => this.named("flag"),
            1 => this.named("other_flag"),
            2 => this.read(Kind::Condition, depth),
            3 => format!("({} {} {})", this.float(less), this.choices.pick(&comparisons), this.float(less)),
            4 => format!("({} {} {})", this.integer(less), this.choices.pick(&comparisons), this.integer(less)),
            5 => format!("({} {} {})", this.condition(less), this.choices.pick(&["&&", "||"]), this.condition(less)),
            6 => format!("(!{})", this.condition(less)),
            _ => this.reduction("any", |this| this.condition(less)),
        })
    }

    fn choice(&mut self, kind: Kind, depth: u32) -> String {
        let (condition, taken) = (self.condition(depth), self.expression(kind, depth));
        let other = if self.choices.one_in(3) { "0".into() } else { self.expression(kind, depth) };
        format!("(if {condition} {{ {taken} }} else {{ {other} }})")
    }

    fn reduction(&mut self, kind: &str, body: impl FnOnce(&mut Self) -> String) -> String {
        let outer =
            Vec::from_iter(self.axes.iter().filter(|it| it.size != "?" && self.affords(self.steps(it.size))).cloned());
        let (size, end) = match !outer.is_empty() && self.choices.one_in(10) {
            true => {
                let axis = self.choices.pick(&outer);
                (axis.size, axis.name)
            }
            false => self.extent(&["R", "C", "C", "H", "W", "P"]),
        };
        let start = if !kind.starts_with("arg") && self.choices.one_in(8) { self.choices.pick(&[1, -1]) } else { 0 };
        let axis = self.bind(size, true);
        format!("{kind}({} in {start}..{end} => {})", axis.name, body(self))
    }

    /// The end of a range: a short constant, one of `sizes`, or something that depends on data.
    pub(super) fn extent(&mut self, sizes: &[Size]) -> (Size, String) {
        let constants = ["2", "2", "3", "4", "1", "5"];
        let sizes: Vec<_> = sizes.iter().copied().filter(|size| self.affords(self.steps(size))).collect();
        let size = match self.choices.weighted(&[4, 6 * sizes.len().min(1), 2, 1]) {
            0 => self.choices.pick(&constants),
            1 => self.choices.pick(&sizes),
            2 => return ("?", self.choices.pick(&["(# % 4)", "min(#, 3)"]).replace('#', &self.integer(1))),
            _ => return ("?", format!("(if {} {{ 3 }} else {{ 1 }})", self.condition(0))),
        };
        (size, self.named(size))
    }
}
