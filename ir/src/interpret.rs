//! The reference interpreter: evaluates a graph as it is written, one element at a time.
//!
//! It shares nothing with the schedules or the back ends, so that it can judge them.

use std::collections::{BTreeMap, HashMap};

use crate::{
    BinaryOp, DType, Definition, Expr, ExprId, Exprs, Graph, Op, Reduction, Scalar, Scan, Symbol, SymbolKind, Type,
    ValueId,
};

/// The interpreter forgets the elements of `let`s once it has kept so many.
const MAX_KEPT_ELEMENTS: usize = 1 << 18;

/// The element types and scalars of one launch.
#[derive(Clone, Debug, Default)]
pub struct Bindings {
    /// One for each type parameter.
    pub dtypes: Vec<DType>,
    /// One for each symbol.
    pub symbols: Vec<Scalar>,
}

impl Bindings {
    /// The value of a uniform expression.
    pub fn evaluate(&self, graph: &Graph, id: ExprId) -> Scalar {
        self.evaluate_shared(graph, id, &mut BTreeMap::new())
    }

    fn evaluate_shared(&self, graph: &Graph, id: ExprId, known: &mut BTreeMap<ExprId, Scalar>) -> Scalar {
        if let Some(&value) = known.get(&id) {
            return value;
        }
        let value = self.apply(&graph.exprs, id, |arg| self.evaluate_shared(graph, arg, known));
        // Most sizes are bare symbols, for which nothing is allocated.
        if !graph.exprs[id].args.is_empty() {
            known.insert(id, value);
        }
        value
    }

    /// The value of `id` where each axis is at its centre, tensors are large and options are small. Nothing, if it
    /// reads a tensor or holds a reduction.
    pub fn at_centre(graph: &Graph, dtypes: &[DType], id: ExprId) -> Option<Scalar> {
        let typical = |symbol: &Symbol| match symbol.kind {
            SymbolKind::Size => Scalar::I64(16),
            SymbolKind::Scalar(_) | SymbolKind::Choice(_) => Scalar::I64(1).cast(symbol.ty().resolve(dtypes)),
            _ => Scalar::I64(1024),
        };
        let call = Bindings { dtypes: dtypes.to_vec(), symbols: graph.signature.symbols.iter().map(typical).collect() };
        let mut values = HashMap::<ExprId, Scalar>::new();
        for part in graph.exprs.reachable([id]) {
            let value = match graph.exprs[part].op {
                Op::Read(_) | Op::Reduce(_) => return None,
                Op::Axis(_) => Scalar::I64(values[&graph.exprs.extent(part)].to_i64() / 2),
                _ => call.apply(&graph.exprs, part, |arg| values[&arg]),
            };
            values.insert(part, value);
        }
        Some(values[&id])
    }

    /// The value of each of `exprs`, which are all uniform.
    pub(crate) fn evaluate_all(&self, exprs: &Exprs) -> Vec<Scalar> {
        let mut values: Vec<Scalar> = Vec::with_capacity(exprs.count());
        exprs.ids().for_each(|id| values.push(self.apply(exprs, id, |arg| values[arg.place()])));
        values
    }

    /// The sizes of a value that is not ragged. A negative size stays negative.
    pub fn shape(&self, graph: &Graph, id: ValueId) -> Vec<i64> {
        graph[id].shape.iter().map(|&size| self.evaluate(graph, size).to_i64()).collect()
    }

    /// One operation that involves no axis or tensor.
    fn apply(&self, exprs: &Exprs, id: ExprId, mut operand: impl FnMut(ExprId) -> Scalar) -> Scalar {
        let Expr { op, args, ty } = &exprs[id];
        let prim = ty.resolve(&self.dtypes);
        match *op {
            Op::Const(_) => exprs.as_const(id).expect("a constant").cast(prim),
            Op::Symbol(symbol) => self.symbols[symbol],
            Op::Chunk(_) => operand(args[0]).binary(BinaryOp::Min, operand(args[1])),
            Op::ChunkStart => Scalar::I64(0),
            Op::Unary(op) => operand(args[0]).unary(op),
            Op::Binary(op) => operand(args[0]).binary(op, operand(args[1])),
            Op::Select if operand(args[0]).is_true() => operand(args[1]),
            Op::Select => operand(args[2]),
            Op::Cast | Op::Detach => operand(args[0]).cast(prim),
            Op::Narrow(element) => operand(args[0]).narrowed(element.resolve(&self.dtypes)),
            Op::Axis(_) | Op::Read(_) | Op::Reduce(_) => unreachable!("{op:?} is not uniform"),
        }
    }
}

/// Computes each output in row-major order, unrounded, or gives the message of the first check that fails.
/// `input` is asked only for elements in range. The tensors of a list come out padded to the longest.
pub fn run(
    graph: &Graph,
    bindings: &Bindings,
    input: &dyn Fn(ValueId, &[i64]) -> Scalar,
) -> Result<Vec<Vec<Scalar>>, String> {
    let (axes, known) = (vec![(0, 0); graph.exprs.count()], vec![None; graph.exprs.count()]);
    let mut machine = Machine {
        graph,
        bindings,
        input,
        axes,
        known,
        elements: Default::default(),
        whole: Default::default(),
        clock: 0,
    };
    for check in &graph.checks {
        let mut failure = None;
        machine.for_each(&check.domain, &mut |machine| {
            if failure.is_none() && !machine.value(check.holds).is_true() {
                let details: Vec<_> = check.details.iter().map(|&detail| machine.value(detail)).collect();
                failure = Some(check.describe(&details));
            }
        });
        failure.map_or(Ok(()), Err)?;
    }
    Ok(graph.signature.outputs.iter().map(|&output| machine.output(output)).collect())
}

struct Machine<'a> {
    graph: &'a Graph,
    bindings: &'a Bindings,
    input: &'a dyn Fn(ValueId, &[i64]) -> Scalar,
    /// The position of each axis, and when it was set.
    axes: Vec<(i64, u64)>,
    /// Results, and when they were computed: each holds until one of its axes moves.
    known: Vec<Option<(Scalar, u64)>>,
    /// Elements of `let`s that have been read, which many paths may lead to.
    elements: HashMap<(ValueId, Vec<i64>), Option<Scalar>>,
    /// The scatters and scans that have been read.
    whole: HashMap<ValueId, Vec<Scalar>>,
    clock: u64,
}

impl Machine<'_> {
    fn output(&mut self, id: ValueId) -> Vec<Scalar> {
        let graph = self.graph;
        let mut elements = vec![];
        match &graph[id].definition {
            Definition::Input => unreachable!("an output is computed"),
            Definition::Collected(_) => unreachable!("a graph is interpreted before the passes"),
            Definition::Map { axes, body } => self.for_each(axes, &mut |machine| elements.push(machine.value(*body))),
            Definition::Scan(scan) => elements = self.scan(scan, &self.bindings.shape(graph, id)),
            Definition::Scatter(terms) | Definition::ScatterMax(terms) => {
                let (shape, (_, reduction)) =
                    (self.bindings.shape(graph, id), graph[id].definition.scattered().expect("it is a scatter"));
                let empty = Fold::new(reduction, self.zero(graph[id].element.computed()));
                let mut sums = vec![empty; shape.iter().product::<i64>() as usize];
                for term in terms {
                    self.for_each(&term.domain, &mut |machine| {
                        let index = machine.integers(&term.index);
                        if machine.value(term.guard).is_true() && in_range(&index, &shape) {
                            let place = place(&index, &shape);
                            sums[place] = sums[place].add(machine.value(term.value));
                        }
                    });
                }
                elements.extend(sums.into_iter().map(Fold::result));
            }
        }
        elements
    }

    fn scan(&mut self, scan: &Scan, shape: &[i64]) -> Vec<Scalar> {
        let mut steps = vec![];
        self.for_each(&scan.axes, &mut |machine| {
            steps.push((machine.value(scan.term), scan.factor.map(|factor| machine.value(factor))))
        });
        let (length, stride) = (shape[scan.dim] as usize, shape[scan.dim + 1..].iter().product::<i64>() as usize);
        let (zero, mut elements) = (self.zero(self.graph.exprs[scan.term].ty), vec![Scalar::I64(0); steps.len()]);
        for first in (0..steps.len()).filter(|place| place / stride % length == 0) {
            let mut fold = Fold::new(scan.reduction, zero);
            for count in 0..length {
                let at = if scan.is_reversed { length - 1 - count } else { count };
                let (term, factor) = steps[first + at * stride];
                if let Some(factor) = factor {
                    fold = Fold::new(scan.reduction, zero).add(factor.binary(BinaryOp::Mul, fold.result()));
                }
                fold = fold.add_at(term, at as i64);
                elements[first + at * stride] = fold.result();
            }
        }
        elements
    }

    fn for_each(&mut self, axes: &[ExprId], visit: &mut dyn FnMut(&mut Self)) {
        let Some((&axis, inner)) = axes.split_first() else { return visit(self) };
        for position in 0..self.value(self.graph.exprs.extent(axis)).to_i64() {
            self.with_axis(axis, position, |machine| machine.for_each(inner, visit));
        }
    }

    fn with_axis<R>(&mut self, axis: ExprId, position: i64, body: impl FnOnce(&mut Self) -> R) -> R {
        self.clock += 1;
        let (outer, _) = std::mem::replace(&mut self.axes[axis.place()], (position, self.clock));
        let result = body(self);
        self.clock += 1;
        self.axes[axis.place()] = (outer, self.clock);
        result
    }

    fn value(&mut self, id: ExprId) -> Scalar {
        let (graph, bindings) = (self.graph, self.bindings);
        if let Some((value, time)) = self.known[id.place()]
            && graph.exprs.free_axes(id).iter().all(|axis| self.axes[axis.place()].1 <= time)
        {
            return value;
        }
        let Expr { op, args, ty } = &graph.exprs[id];
        let value = match *op {
            Op::Axis(_) => Scalar::I64(self.axes[id.place()].0),
            Op::Read(value) => {
                let index = self.integers(args);
                self.read(value, &index).unwrap_or(Scalar::I64(0)).cast(ty.resolve(&bindings.dtypes))
            }
            Op::Reduce(reduction) => self.reduce(reduction, args[0], args[1]),
            _ => bindings.apply(&graph.exprs, id, |arg| self.value(arg)),
        };
        self.known[id.place()] = Some((value, self.clock));
        value
    }

    fn integers(&mut self, ids: &[ExprId]) -> Vec<i64> {
        ids.iter().map(|&id| self.value(id).to_i64()).collect()
    }

    fn zero(&self, ty: Type) -> Scalar {
        Scalar::I64(0).cast(ty.resolve(&self.bindings.dtypes))
    }

    fn read(&mut self, value: ValueId, index: &[i64]) -> Option<Scalar> {
        match &self.graph[value].definition {
            Definition::Map { axes, body } => {
                let key = (value, index.to_vec());
                if let Some(&element) = self.elements.get(&key) {
                    return element;
                }
                let element = self.element(axes, index, *body);
                if self.elements.len() == MAX_KEPT_ELEMENTS {
                    self.elements.clear();
                }
                self.elements.insert(key, element);
                element
            }
            Definition::Scatter(_) | Definition::ScatterMax(_) | Definition::Scan(_) => {
                if !self.whole.contains_key(&value) {
                    let elements = self.output(value);
                    self.whole.insert(value, elements);
                }
                let shape = self.bindings.shape(self.graph, value);
                in_range(index, &shape).then(|| self.whole[&value][place(index, &shape)])
            }
            _ => {
                let is_in_entry = |(&size, &position)| {
                    self.graph.size_table(size).is_none_or(|table| position < (self.input)(table, &index[..1]).to_i64())
                };
                let is_inside = in_range(index, &self.bindings.shape(self.graph, value))
                    && self.graph[value].shape.iter().zip(index).all(is_in_entry);
                is_inside.then(|| (self.input)(value, index))
            }
        }
    }

    /// `body` with `axes` at `index`, if that is in their range.
    fn element(&mut self, axes: &[ExprId], index: &[i64], body: ExprId) -> Option<Scalar> {
        let Some((&axis, inner)) = axes.split_first() else { return Some(self.value(body)) };
        let extent = self.value(self.graph.exprs.extent(axis)).to_i64();
        if !(0..extent).contains(&index[0]) {
            return None;
        }
        self.with_axis(axis, index[0], |machine| machine.element(inner, &index[1..], body))
    }

    fn reduce(&mut self, reduction: Reduction, axis: ExprId, body: ExprId) -> Scalar {
        let mut fold = Fold::new(reduction, self.zero(self.graph.exprs[body].ty));
        self.for_each(&[axis], &mut |machine| fold = fold.add(machine.value(body)));
        fold.result()
    }
}

/// A reduction under way.
#[derive(Clone, Copy)]
struct Fold {
    reduction: Reduction,
    /// Of a sum, the current [block](Reduction::BLOCK), with the earlier ones in `total`.
    so_far: Scalar,
    total: Scalar,
    terms: i64,
    /// Where a search found its best.
    position: i64,
}

impl Fold {
    fn new(reduction: Reduction, zero: Scalar) -> Fold {
        let so_far = Scalar::F64(reduction.identity()).cast(zero.prim());
        Fold { reduction, so_far, total: zero, terms: 0, position: -1 }
    }

    fn add(self, term: Scalar) -> Fold {
        self.add_at(term, self.terms)
    }

    fn add_at(self, term: Scalar, at: i64) -> Fold {
        let mut next = Fold { terms: self.terms + 1, ..self };
        if self.reduction == Reduction::Sum && self.terms % Reduction::BLOCK == 0 {
            next.total = self.result();
            let rest = self.so_far.binary(BinaryOp::Sub, next.total.binary(BinaryOp::Sub, self.total));
            next.so_far = if rest.to_f64().is_finite() { rest } else { Scalar::I64(0).cast(rest.prim()) };
        }
        if let Some(op) = self.reduction.operator() {
            return Fold { so_far: next.so_far.binary(op, term), ..next };
        }
        let beats = |a: Scalar, b: Scalar| {
            let (low, high) = if self.reduction == Reduction::ArgMax { (b, a) } else { (a, b) };
            !b.to_f64().is_nan() && (a.to_f64().is_nan() || low.binary(BinaryOp::Lt, high).is_true())
        };
        let wins = self.terms == 0 || beats(term, self.so_far) || (at < self.position && !beats(self.so_far, term));
        if wins { Fold { so_far: term, position: at, ..next } } else { next }
    }

    fn result(self) -> Scalar {
        match self.reduction {
            Reduction::Sum => self.total.binary(BinaryOp::Add, self.so_far),
            Reduction::ArgMax | Reduction::ArgMin => Scalar::I64(self.position),
            _ => self.so_far,
        }
    }
}

fn place(index: &[i64], shape: &[i64]) -> usize {
    index.iter().zip(shape).fold(0, |place, (index, size)| place * size + index) as usize
}

fn in_range(index: &[i64], shape: &[i64]) -> bool {
    index.iter().zip(shape).all(|(index, &size)| (0..size).contains(index))
}
