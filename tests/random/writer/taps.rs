//! Sums of weighted taps. Most factor by axis; the rest just miss.

use super::{Axis, Kind, Writer};

impl Writer<'_> {
    /// A sum that passes `lane` through, with whatever surrounds it.
    pub(super) fn around_taps(&mut self, lane: &Axis) -> String {
        let sum = self.part(|this| this.taps(lane));
        match self.choices.weighted(&[5, 1, 1, 1, 1]) {
            0 => sum,
            1 => format!("{sum} * {}", self.float(1)),
            2 => format!("max({sum}, {})", self.float(1)),
            3 => format!("if {} {{ {sum} }} else {{ {} }}", self.condition(1), self.float(0)),
            _ => format!("{sum} - {}", self.part(|this| this.taps(lane))),
        }
    }

    /// Weighted neighbours along a tensor's last axes, written out.
    pub(super) fn interpolation(&mut self, depth: u32) -> String {
        let tensor = self.tensor(|tensor| tensor.kind == Kind::Float && !tensor.shape.is_empty());
        let fixed = tensor.shape.len().saturating_sub(1 + self.choices.weighted(&[3, 6, 1]));
        let outer = Vec::from_iter(tensor.shape[..fixed].iter().map(|size| self.index(size, 0)));
        let corner = Vec::from_iter((fixed..tensor.shape.len()).map(|_| self.coordinate(depth.min(1))));
        let (weights, is_nested) = ([self.float(depth), self.float(0)], self.choices.one_in(2));
        let mut terms = Vec::from_iter((0..1 << corner.len()).map(|number: usize| {
            let steps = corner.iter().zip((0..corner.len()).rev());
            let index = outer.iter().cloned().chain(steps.map(|(at, bit)| format!("{at} + {}", number >> bit & 1)));
            format!("({} + {number}) * {}", weights[number % 2], self.element(&tensor, &Vec::from_iter(index)))
        }));
        while is_nested && terms.len() > 2 {
            terms = terms.chunks(2).map(|pair| format!("({})", pair.join(" + "))).collect();
        }
        format!("({})", terms.join(" + "))
    }

    fn taps(&mut self, lane: &Axis) -> String {
        self.may_regroup = true;
        let tensor = self.tensor(|tensor| tensor.kind == Kind::Float && tensor.shape.contains(&"C"));
        let lane_dim = tensor.shape.iter().position(|&size| size == "C");
        let (mut rows, mut bins): (Vec<_>, Vec<_>) =
            self.axes.iter().filter(|&axis| axis != lane).cloned().partition(|axis| axis.size == "R");
        if self.choices.one_in(12) {
            rows.push(lane.clone());
        }
        let (mut ranges, mut factors, mut guards, mut index) = (vec![], vec![], vec![], vec![]);
        for (dim, &size) in tensor.shape.iter().enumerate() {
            self.axes = rows.clone();
            if Some(dim) == lane_dim {
                index.push(lane.name.clone());
            } else if self.choices.one_in(6) != ["2", "L"].contains(&size) {
                index.push(self.index(size, 1));
            } else {
                let bin = bins.pop();
                self.axes.extend(bin.clone());
                let (size, end) = self.extent(&["P"]);
                let tap = self.bind(size, true);
                ranges.push(format!("{} in 0..{end}", tap.name));
                index.push(self.tap_index(&tap, bin.as_ref()));
                factors.extend(self.weight(&tap));
                guards.extend(self.choices.one_in(4).then(|| self.condition(1)));
                if self.choices.one_in(5) {
                    rows.extend(bin.into_iter().chain([tap]));
                }
            }
        }
        factors.push(self.element(&tensor, &index));
        let mut term = factors.join(" * ");
        if !guards.is_empty() {
            term = format!("(if {} {{ {term} }} else {{ 0 }})", guards.join(" && "));
        }
        if ranges.is_empty() { format!("({term})") } else { format!("sum({} => {term})", ranges.join(", ")) }
    }

    fn tap_index(&mut self, tap: &Axis, bin: Option<&Axis>) -> String {
        let (tap, bin) = (&tap.name, bin.map_or("0", |bin| &bin.name));
        match self.choices.weighted(&[2, 4, 3, 1, 2]) {
            0 => format!("{bin} + {tap}"),
            1 => format!("{} + {tap}", self.coordinate(1)),
            2 => format!("{} + 2 * {bin} - {tap}", self.coordinate(0)),
            3 => format!("({bin} + {tap}) / 2 + {}", self.integer(1)),
            _ => format!("{} % 7", self.integer(2)),
        }
    }

    fn weight(&mut self, tap: &Axis) -> Option<String> {
        match self.choices.weighted(&[1, 2, 2]) {
            0 => None,
            1 => Some(format!("({} - {})", self.float(1), tap.name)),
            _ => {
                let place = format!("{}[{}, {}]", self.named("at"), self.index("R", 0), self.index("2", 0));
                Some(format!("abs(1 - {} - ({place} - floor({place})))", tap.name))
            }
        }
    }
}
