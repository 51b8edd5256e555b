//! Prints a graph as text close to the kernel language, or as Graphviz.

use std::cell::Cell;
use std::collections::{BTreeSet, HashMap};
use std::fmt::{self, Write};

use petgraph::dot::{Config, Dot};
use petgraph::graph::DiGraph;

use crate::{
    BinaryOp, Definition, Element, Enum, Expr, ExprId, Exprs, Graph, Op, ParamKind, Reduction, Scalar, Type, UnaryOp,
    ValueId, ValueKind,
};

impl Graph {
    /// One expression, on one line, cut short if it is very long.
    pub fn show(&self, id: ExprId) -> String {
        Printer::brief(self, &[id]).expr(id, 0)
    }

    pub fn show_all(&self, ids: &[ExprId]) -> String {
        Printer::brief(self, ids).list(ids)
    }

    pub fn show_shape(&self, sizes: &[ExprId]) -> String {
        join(sizes.iter().map(|&size| format!("{}{}", if self.is_batch(size) { ".." } else { "" }, self.show(size))))
    }

    pub fn show_type(&self, ty: Type) -> String {
        match ty {
            Type::Wide(param) => format!("Wide<{}>", self.signature.type_params[param].name),
            _ => ty.resolve(&[]).dtype().to_string(),
        }
    }

    fn show_element(&self, element: Element) -> String {
        match element {
            Element::Fixed(dtype) => dtype.to_string(),
            Element::Param(param) => self.signature.type_params[param].name.clone(),
            Element::Computed(ty) => self.show_type(ty),
        }
    }

    /// The element type and shape of a value: `T[N, C]`.
    pub fn show_tensor(&self, id: ValueId) -> String {
        let (element, shape) = (self.show_element(self[id].element), &self[id].shape);
        match self[id].kind {
            ValueKind::Tensor => format!("{element}[{}]", self.show_shape(shape)),
            ValueKind::List => format!("[{element}[{}]; {}]", self.show_all(&shape[1..]), self.show(shape[0])),
            ValueKind::Numbers => format!("[{element}; {}]", self.show(shape[0])),
        }
    }

    /// The type of a parameter, as it is declared.
    pub fn show_param(&self, kind: &ParamKind) -> String {
        let symbols = &self.signature.symbols;
        match kind {
            ParamKind::Tensor(value) => self.show_tensor(*value),
            ParamKind::Size(_) => "Size".into(),
            ParamKind::Sizes(sizes) => format!("[{}]", join(sizes.iter().map(|&size| symbols[size].name.clone()))),
            &ParamKind::Scalar { symbol, default } if let Some(names) = self.signature.enum_of(symbol) => {
                let default = default.map(|value| format!(" = {}", variant(names, value))).unwrap_or_default();
                format!("{}{default}", names.name)
            }
            ParamKind::Scalar { symbol, default } => {
                let default = default.map(|value| format!(" = {value}")).unwrap_or_default();
                self.show_type(symbols[*symbol].ty()) + &default
            }
        }
    }

    pub fn show_signature(&self) -> String {
        let signature = &self.signature;
        let generics = join(signature.type_params.iter().map(|param| format!("{}: {:?}", param.name, param.bound)));
        let generics = if generics.is_empty() { generics } else { format!("<{generics}>") };
        let params =
            join(signature.params.iter().map(|param| format!("{}: {}", param.name, self.show_param(&param.kind))));
        let outputs = match signature.outputs.as_slice() {
            &[only] if self[only].name == "out" => self.show_tensor(only),
            all => format!("({})", join(all.iter().map(|&id| format!("{}: {}", self[id].name, self.show_tensor(id))))),
        };
        format!("fn {}{generics}({params}) -> {outputs}", signature.name)
    }

    /// The live values and the flow of data between them, in Graphviz's language.
    pub fn to_dot(&self) -> String {
        let mut flow = DiGraph::<String, &str>::new();
        let mut nodes = HashMap::new();
        for id in self.in_order().expect("the graph is valid") {
            nodes.insert(id, flow.add_node(format!("{}: {}", self[id].name, self.show_tensor(id))));
            flow.extend_with_edges(self.operands(id).iter().map(|operand| (nodes[operand], nodes[&id])));
        }
        Dot::with_config(&flow, &[Config::EdgeNoLabel]).to_string()
    }
}

impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} {{", self.show_signature())?;
        for id in self.in_order().expect("the graph is valid") {
            let name = &self[id].name;
            match &self[id].definition {
                Definition::Input => {}
                Definition::Map { axes, body } => {
                    let (printer, shared) = Printer::naming_shared(self, self[id].definition.roots(), &[axes]);
                    let keyword = if self.is_output(id) { "" } else { "let " };
                    writeln!(f, "    {keyword}{name}[{}] = {};{shared}", printer.ranges(axes), printer.expr(*body, 0))?;
                }
                Definition::Collected(collected) => {
                    let printer = Printer::brief(self, &self[id].definition.roots());
                    let (ranges, index) = (printer.ranges(&collected.axes), printer.list(&collected.index));
                    let operator = match collected.joiner {
                        Some(Reduction::Sum) => "+".into(),
                        joiner => joiner.map(|joiner| format!("{joiner:?}").to_lowercase()).unwrap_or_default(),
                    };
                    let part = printer.expr(collected.part, 0);
                    writeln!(f, "    for each chunk, {ranges}\n        {name}[{index}] {operator}= {part};")?;
                }
                Definition::Scan(scan) => {
                    let (printer, shared) = Printer::naming_shared(self, self[id].definition.roots(), &[&scan.axes]);
                    let (ranges, along) = (printer.ranges(&scan.axes), printer.expr(scan.axes[scan.dim], 0));
                    let factor = scan.factor.map(|factor| format!("{} * previous + ", printer.expr(factor, 5)));
                    let (factor, term) = (factor.unwrap_or_default(), printer.expr(scan.term, 5));
                    let (kind, way) = (format!("{:?}", scan.reduction), if scan.is_reversed { "down" } else { "up" });
                    let kind = kind.to_lowercase();
                    writeln!(f, "    let {name}[{ranges}] = {kind}({way} to {along} => {factor}{term});{shared}")?;
                }
                Definition::Scatter(terms) | Definition::ScatterMax(terms) => {
                    let is_sum = matches!(self[id].definition, Definition::Scatter(_));
                    let (start, operator) = if is_sum { ("0", "+=") } else { ("-INFINITY", "max=") };
                    let domains = Vec::from_iter(terms.iter().map(|term| term.domain.as_slice()));
                    let (printer, shared) = Printer::naming_shared(self, self[id].definition.roots(), &domains);
                    write!(f, "    {name} = {start};")?;
                    for term in terms {
                        write!(f, "\n    for {}", printer.ranges(&term.domain))?;
                        write!(f, "\n        if {}", printer.expr(term.guard, 0))?;
                        write!(
                            f,
                            "\n        {name}[{}] {operator} {};",
                            printer.list(&term.index),
                            printer.expr(term.value, 0)
                        )?;
                    }
                    writeln!(f, "{shared}")?;
                }
            }
        }
        for check in &self.checks {
            let (printer, shared) = Printer::naming_shared(self, check.roots(), &[&check.domain]);
            let details: String = check.details.iter().map(|&id| format!(", {}", printer.expr(id, 0))).collect();
            let (domain, holds) = (printer.ranges(&check.domain), printer.expr(check.holds, 0));
            writeln!(f, "    require[{domain}]({holds}, {:?}{details});{shared}", check.message)?;
        }
        writeln!(f, "}}")
    }
}

fn variant(names: &Enum, value: Scalar) -> String {
    format!("{}::{}", names.name, names.variants[value.to_i64() as usize])
}

fn join(parts: impl Iterator<Item = String>) -> String {
    parts.collect::<Vec<_>>().join(", ")
}

/// The name of each axis under `roots`. Where two of one name meet, in an expression or in one of `domains`, the later
/// takes a prime: `pose[n, j, j']`.
fn axis_names(exprs: &Exprs, roots: &[ExprId], domains: &[&[ExprId]]) -> HashMap<ExprId, String> {
    let all = exprs.reachable(roots.iter().copied());
    let meetings = all.iter().map(|&id| {
        let bound = exprs.as_reduction(id).map(|(_, axis, _)| axis);
        exprs.free_axes(id).iter().copied().chain(bound).collect()
    });
    let meetings: BTreeSet<Vec<_>> = meetings.chain(domains.iter().map(|domain| domain.to_vec())).collect();
    let mut names = HashMap::<ExprId, String>::new();
    for &axis in all.iter().filter(|&&id| exprs.is_axis(id)) {
        let others = meetings.iter().filter(|meeting| meeting.contains(&axis)).flatten();
        let (taken, mut name) =
            (Vec::from_iter(others.filter_map(|other| names.get(other))), exprs.axis_name(axis).to_owned());
        while taken.contains(&&name) {
            name.push('\'');
        }
        names.insert(axis, name);
    }
    names
}

struct Printer<'g> {
    graph: &'g Graph,
    names: HashMap<ExprId, String>,
    /// How many more operations it will print.
    budget: Cell<usize>,
}

impl<'g> Printer<'g> {
    /// A printer that names only axes. Shared parts are then repeated, which could go on almost without end.
    fn brief(graph: &'g Graph, roots: &[ExprId]) -> Self {
        Printer { graph, names: axis_names(&graph.exprs, roots, &[roots]), budget: 200.into() }
    }

    /// A printer that names each long expression used twice under `roots`, and the `where` lines that define them.
    fn naming_shared(graph: &'g Graph, roots: Vec<ExprId>, domains: &[&[ExprId]]) -> (Self, String) {
        const LONGEST_REPEATED: usize = 16;
        let all = graph.exprs.reachable(roots.clone());
        let mut uses = HashMap::<ExprId, usize>::new();
        for &id in all.iter().flat_map(|&id| &graph.exprs[id].args).chain(&roots) {
            *uses.entry(id).or_default() += 1;
        }
        let mut printer =
            Printer { graph, names: axis_names(&graph.exprs, &roots, domains), budget: usize::MAX.into() };
        let (mut lines, axes) = (String::new(), printer.names.len());
        for id in
            all.into_iter().filter(|id| uses[id] > 1 && !graph.exprs[*id].args.is_empty() && !graph.exprs.is_axis(*id))
        {
            let text = printer.expr(id, 0);
            if text.len() > LONGEST_REPEATED {
                let name = format!("t{}", printer.names.len() - axes);
                write!(lines, "\n        where {name} = {text}").expect("writing to a string");
                printer.names.insert(id, name);
            }
        }
        (printer, lines)
    }

    fn list(&self, ids: &[ExprId]) -> String {
        join(ids.iter().map(|&id| self.expr(id, 0)))
    }

    fn ranges(&self, axes: &[ExprId]) -> String {
        let exprs = &self.graph.exprs;
        join(axes.iter().map(|&axis| format!("{} in 0..{}", self.names[&axis], self.expr(exprs.extent(axis), 1))))
    }

    /// `id`, in parentheses if it binds less tightly than `context`.
    fn expr(&self, id: ExprId, context: u8) -> String {
        if let Some(name) = self.names.get(&id) {
            return name.clone();
        }
        let Some(budget) = self.budget.get().checked_sub(1) else { return "..".into() };
        self.budget.set(budget);
        let exprs = &self.graph.exprs;
        let Expr { op, args, ty } = &exprs[id];
        let call = |name: &dyn fmt::Debug, args: String| (format!("{}({args})", format!("{name:?}").to_lowercase()), 9);
        let (text, strength) = match *op {
            Op::Const(_) => (exprs.as_const(id).expect("a constant").to_string(), 9),
            Op::Symbol(symbol) => (self.graph.signature.symbols[symbol].name.clone(), 9),
            Op::Axis(_) => unreachable!("each axis has a name"),
            Op::Chunk(_) => call(&format_args!("chunk"), self.expr(args[0], 0)),
            Op::ChunkStart => ("chunk_start".into(), 9),
            Op::Unary(UnaryOp::Neg) => (format!("-{}", self.expr(args[0], 7)), 7),
            Op::Unary(UnaryOp::Not) => (format!("!{}", self.expr(args[0], 7)), 7),
            Op::Unary(op) => call(&op, self.list(args)),
            Op::Binary(op @ (BinaryOp::Eq | BinaryOp::Ne))
                if let (Op::Symbol(symbol), Some(value)) = (exprs[args[0]].op, exprs.as_const(args[1]))
                    && let Some(names) = self.graph.signature.enum_of(symbol)
                    && (0..names.variants.len() as i64).contains(&value.to_i64()) =>
            {
                let symbol = op.symbol().expect("it is an operator");
                (format!("{} {symbol} {}", self.expr(args[0], 3), variant(names, value)), 3)
            }
            Op::Binary(op) => match op.symbol() {
                None => call(&op, self.list(args)),
                Some(symbol) => {
                    let strength = match op {
                        BinaryOp::Or => 1,
                        BinaryOp::And => 2,
                        BinaryOp::Add | BinaryOp::Sub => 4,
                        BinaryOp::Mul | BinaryOp::Div | BinaryOp::Rem => 5,
                        _ => 3,
                    };
                    // Few readers know where the operators on bits stand among the others.
                    if op.is_on_integers() && op != BinaryOp::Rem {
                        let text = format!("{} {symbol} {}", self.expr(args[0], 7), self.expr(args[1], 7));
                        return if context > 0 { format!("({text})") } else { text };
                    }
                    (
                        format!("{} {symbol} {}", self.expr(args[0], strength), self.expr(args[1], strength + 1)),
                        strength,
                    )
                }
            },
            Op::Select => {
                let [condition, a, b] = [0, 1, 2].map(|arg| self.expr(args[arg], 0));
                (format!("if {condition} {{ {a} }} else {{ {b} }}"), 0)
            }
            // Integers become floats without a word, as they do in a kernel.
            Op::Cast if exprs[args[0]].ty == Type::Int && ty.is_float() => return self.expr(args[0], context),
            Op::Cast => (format!("{} as {}", self.expr(args[0], 6), self.graph.show_type(*ty)), 3),
            Op::Detach => call(op, self.list(args)),
            Op::Narrow(element) => {
                (format!("round_like({}, {})", self.list(args), self.graph.show_element(element)), 9)
            }
            Op::Read(value) => (format!("{}[{}]", self.graph[value].name, self.list(args)), 9),
            Op::Reduce(reduction) => {
                let (mut axes, mut body) = (vec![args[0]], args[1]);
                while exprs[body].op == *op && !self.names.contains_key(&body) {
                    axes.push(exprs[body].args[0]);
                    body = exprs[body].args[1];
                }
                call(&reduction, format!("{} => {}", self.ranges(&axes), self.expr(body, 0)))
            }
        };
        if strength < context { format!("({text})") } else { text }
    }
}
