//! Checks a kernel and builds its graph. This file has the statements; the others have the signature, the inputs, the
//! ranges of indices, batch axes, expressions, blocks, calls, choices among names, and the limits on size.

mod axes;
mod batch;
mod block;
mod call;
mod choice;
mod expr;
mod extremes;
mod inputs;
mod scatter;
mod signature;
mod size;

use std::collections::{HashMap, HashSet};

use gatherfuse_ir::passes::autodiff::{self, NoGradient};
use gatherfuse_ir::{Check, Definition, Element, ExprId, Graph, Storage, Type, Value, ValueId, ValueKind};
use proc_macro2::Span;
use syn::{Error, Ident, LitStr, Result};

use crate::ast::{Binder, Enum, Expr, Helper, Kernel, NO_SEMICOLON, Source, Statement, Target};
use crate::helpers::{Helpers, Layer};

/// The most outputs of a kernel, or of its backward: the longest tuple that a typed call returns.
const MAX_OUTPUTS: usize = 12;

fn fail<T>(span: Span, message: impl std::fmt::Display) -> Result<T> {
    Err(Error::new(span, message))
}

/// "1 axis", "2 axes".
fn count(number: usize, one: &str, many: &str) -> String {
    format!("{number} {}", if number == 1 { one } else { many })
}

fn distinct<'a>(names: impl IntoIterator<Item = &'a Ident>) -> Result<()> {
    let mut seen = HashSet::new();
    match names.into_iter().find(|&name| !seen.insert(name)) {
        Some(name) => fail(name.span(), format!("`{name}` appears twice; give each its own name")),
        None => Ok(()),
    }
}

/// The functions of a source, and the backwards that it implies, all have different names.
pub(crate) fn item_names(source: &Source) -> Result<()> {
    let kernels = || source.kernels.iter().map(|kernel| &kernel.name);
    let helpers = source.helpers.iter().map(|helper| &helper.name);
    distinct(helpers.chain(source.enums.iter().map(|item| &item.name)).chain(kernels()))?;
    for Kernel { name, .. } in source.kernels.iter().filter(|kernel| !kernel.gradients.is_empty()) {
        if let Some(other) = kernels().find(|&other| *other == format!("{name}_backward")) {
            return fail(other.span(), format!("`{other}` is the backward of `{name}`; choose another name"));
        }
    }
    Ok(())
}

/// What an expression or a name stands for.
#[derive(Clone)]
enum Operand {
    Scalar(ExprId),
    /// A float literal, which takes the type of whatever it meets.
    Literal(f64),
    /// A name: the place of its enum in the signature, and its position in that.
    Choice(usize, ExprId),
    Tuple(Vec<Operand>),
    /// A tensor, with some of its leading indices given.
    Tensor(ValueId, Vec<ExprId>),
}

/// An output that has been declared.
struct Pending {
    name: Ident,
    element: Element,
    shape: Vec<ExprId>,
    defined: Option<ValueId>,
}

struct Checker<'a> {
    graph: Graph,
    helpers: &'a Helpers,
    /// The declaration of each enum of the signature.
    enums: Vec<(Layer, &'a Enum)>,
    /// Later entries hide earlier ones.
    scope: Vec<(String, Operand)>,
    /// Outermost first.
    enclosing: Vec<block::Enclosing>,
    /// The names of the kernel's values, each with how many of them a source has given it to.
    names: HashMap<String, usize>,
    /// How many axes each value of a block has in front of those that were written.
    lifted_axes: HashMap<ValueId, usize>,
    outputs: Vec<Pending>,
    accumulators: Vec<scatter::Accumulator>,
    /// What each target of a `for` is filled with.
    operators: std::collections::BTreeMap<ValueId, gatherfuse_ir::Reduction>,
    /// Whether the indices being bound are a `for`'s, which may take their ranges from its targets.
    is_binding_for: bool,
    /// The `let`s whose value is being checked.
    defining: Vec<Ident>,
    /// The type of a float that meets no other.
    float: Type,
    /// The indices whose range was not written out. Each may index only axes of that size.
    inferred: HashSet<ExprId>,
    /// The helpers being expanded, outermost first.
    calls: Vec<(Layer, &'a Helper)>,
    size: size::Size,
}

/// The parameters, outputs and `let`s of `kernel` itself.
fn own_names(kernel: &Kernel) -> impl Iterator<Item = &Ident> {
    let params = kernel.params.iter().map(|param| &param.name);
    params.chain(kernel.outputs.iter().map(|output| &output.name)).chain(kernel.body.iter().flat_map(Statement::names))
}

pub(crate) fn kernel(kernel: &Kernel, helpers: &Helpers) -> Result<crate::Kernel> {
    let (graph, scope, outputs, accumulators, is_binding_for, defining, inferred, calls, size) = Default::default();
    let float = Type::F32;
    let mut checker = Checker {
        graph,
        helpers,
        enums: vec![],
        enclosing: vec![],
        lifted_axes: HashMap::new(),
        names: own_names(kernel).map(|name| (name.to_string(), 1)).collect(),
        scope,
        outputs,
        accumulators,
        operators: Default::default(),
        is_binding_for,
        defining,
        float,
        inferred,
        calls,
        size,
    };
    checker.signature(kernel)?;
    kernel.body.iter().try_for_each(|statement| checker.statement(statement, false))?;
    for Pending { name, defined, .. } in &checker.outputs {
        let missing =
            || Error::new(name.span(), format!("`{name}` is never defined; add `{name}[..] = ..;` to the body"));
        checker.graph.signature.outputs.push(defined.ok_or_else(missing)?);
    }
    checker.finish_accumulators()?;
    if !size::fits(checker.graph.clone()) {
        return size::too_large(kernel.name.span());
    }
    checker.gradients(&kernel.gradients)?;
    checker.graph.verify().expect("a checked kernel is a valid graph");
    let enums = checker.enums.into_iter().map(|(layer, item)| (layer, item.clone())).collect();
    Ok(crate::Kernel { visibility: kernel.visibility.clone(), name: kernel.name.clone(), graph: checker.graph, enums })
}

impl<'a> Checker<'a> {
    /// The layer of the code that is being checked.
    fn layer(&self) -> Layer {
        self.calls.last().map_or(Layer::Source, |&(layer, _)| layer)
    }

    fn constant(&self, name: &Ident) -> Option<(Layer, &'a Helper)> {
        self.helpers.constants.find(name, self.layer())
    }

    fn find(&self, name: &Ident) -> Option<&Operand> {
        self.scope.iter().rfind(|(other, _)| name == other).map(|(_, operand)| operand)
    }

    fn lookup(&mut self, name: &Ident) -> Result<Operand> {
        if let Some((layer, constant)) = self.constant(name).filter(|_| self.find(name).is_none()) {
            return self.expand(name, layer, constant, &[]);
        }
        self.accumulator_named(name).inspect(|accumulator| accumulator.is_read.set(true));
        self.find(name).cloned().ok_or_else(|| {
            let remedy = if self.defining.contains(name) {
                "a `let` cannot read itself; write a recurrence as a reduction, such as `sum(j in 0..i => x[j])`"
            } else if self.outputs.iter().any(|output| output.name == *name) {
                "an output cannot be read; compute the value in a `let`, and use that twice"
            } else if let Some(variant) = self.as_variant(name) {
                &format!("for the name of an enum, write {variant}")
            } else if self.calls.is_empty() {
                "declare it as a parameter or in an earlier `let`"
            } else {
                "a helper sees only its own parameters, so pass it in"
            };
            Error::new(name.span(), format!("unknown name `{name}`; {remedy}"))
        })
    }

    /// Adds a name at the kernel's level, where none may hide another.
    fn declare(&mut self, name: &Ident, operand: Operand) -> Result<()> {
        if self.find(name).is_some() || self.outputs.iter().any(|output| output.name == *name) {
            return fail(
                name.span(),
                format!("`{name}` is already a parameter, size, output or `let`; choose another name"),
            );
        }
        self.scope.push((name.to_string(), operand));
        Ok(())
    }

    /// Adds the name of a `let`. In a block, it may hide another.
    fn declare_let(&mut self, name: &Ident, operand: Operand, is_in_block: bool) -> Result<()> {
        if !is_in_block {
            return self.declare(name, operand);
        }
        self.scope.push((name.to_string(), operand));
        Ok(())
    }

    fn value_name(&mut self, name: &Ident, is_in_block: bool) -> String {
        if is_in_block { self.unique_name(name) } else { name.to_string() }
    }

    /// Runs `body`, then forgets the names, the indices and the branches that it added.
    fn scoped<R>(&mut self, body: impl FnOnce(&mut Self) -> Result<R>) -> Result<R> {
        let (names, enclosing) = (self.scope.len(), self.enclosing.len());
        let result = body(self);
        self.scope.truncate(names);
        self.enclosing.truncate(enclosing);
        result
    }

    fn statement(&mut self, statement: &Statement, is_in_block: bool) -> Result<()> {
        match statement {
            Statement::Define { is_let, storage, targets, value } => {
                self.define((*is_let, is_in_block), targets, value, storage.as_ref())
            }
            Statement::Require { axes, condition, message, details } => self.require(axes, condition, message, details),
            Statement::Call(axes, call) => self.scoped(|checker| {
                checker.bind_target_axes(axes, &[call], None)?;
                match checker.operand(call)? {
                    Operand::Tuple(parts) if parts.is_empty() => Ok(()),
                    _ if is_in_block => fail(call.span, format!("this value is not used; {NO_SEMICOLON}")),
                    _ => fail(call.span, "this value is not used; name it with `let`"),
                }
            }),
            Statement::Accumulator(name, ty, sizes) => self.accumulator(name, ty.as_ref(), sizes, is_in_block),
            Statement::For(step) => self.scatter(step),
        }
    }

    fn define(
        &mut self,
        (is_let, is_in_block): (bool, bool),
        targets: &[Target],
        value: &Expr,
        storage: Option<&(Storage, Ident)>,
    ) -> Result<()> {
        let first = &targets[0];
        for target in &targets[1..] {
            let repeats = |(a, b): (&Binder, &Binder)| a.name == b.name && a.range.is_none();
            if target.axes.len() != first.axes.len() || !target.axes.iter().zip(&first.axes).all(repeats) {
                return fail(
                    target.name.span(),
                    format!("repeat the indices of `{}` here, without their ranges", first.name),
                );
            }
        }
        let shape = if is_let { None } else { Some(self.output_shape(targets)?) };
        distinct(targets.iter().filter(|_| is_in_block).map(|target| &target.name))?;
        let outer = self.defining.len();
        self.defining.extend(targets.iter().filter(|_| is_let).map(|target| target.name.clone()));
        let (axes, parts) = self.scoped(|checker| {
            let axes = checker.bind_target_axes(&first.axes, &[value], shape.as_deref())?;
            let whole = checker.operand(value)?;
            Ok((axes, checker.unpack(whole, targets.len(), value.span)?))
        })?;
        self.defining.truncate(outer);
        let scalars = parts.iter().filter_map(|part| if let Operand::Scalar(id) = *part { Some(id) } else { None });
        let lifted = self.lift(&Vec::from_iter(scalars), &axes);
        for (Target { name, .. }, part) in targets.iter().zip(parts) {
            if is_let {
                let operand = match part {
                    Operand::Literal(_) | Operand::Choice(..) | Operand::Tensor(..) if axes.is_empty() => part,
                    _ => self.add_let((name, is_in_block), (&lifted, &axes), part, value.span, storage)?,
                };
                self.declare_let(name, operand, is_in_block)?;
            } else {
                let position = self.outputs.iter().position(|output| output.name == *name).expect("it has a shape");
                let (element, shape) = (self.outputs[position].element, self.outputs[position].shape.clone());
                let body = self.convert(part, element.computed(), value.span)?;
                let definition = Definition::Map { axes: axes.clone(), body };
                self.outputs[position].defined = Some(self.graph.add(Value {
                    name: name.to_string(),
                    kind: ValueKind::Tensor,
                    element,
                    shape,
                    definition,
                }));
            }
        }
        Ok(())
    }

    fn add_let(
        &mut self,
        (name, is_in_block): (&Ident, bool),
        (lifted, axes): (&block::Lifted, &[ExprId]),
        value: Operand,
        span: Span,
        storage: Option<&(Storage, Ident)>,
    ) -> Result<Operand> {
        let body = self.settle(value, span)?;
        if axes.is_empty() && self.graph.exprs.is_uniform(body) {
            return Ok(Operand::Scalar(body));
        }
        let (unique, axes, body) = (self.value_name(name, is_in_block), lifted.behind(axes), lifted.expr(body));
        size::limit_rank(axes.iter().map(|_| name.span()))?;
        let id = self.graph.add_let(unique, axes, body);
        if let Some((storage, attribute)) = storage {
            if *storage == Storage::Store && self.graph[id].shape.iter().any(|&size| self.graph.is_capped(size)) {
                let problem = "a range of it is not made of sizes and constants; remove `#[store]`";
                return fail(attribute.span(), format!("`{name}` cannot be stored: {problem}"));
            }
            self.graph.storage.insert(id, *storage);
        }
        Ok(self.seen_from_block(id, lifted))
    }

    /// The shape that `targets`, which must be outputs not yet defined, have in common.
    fn output_shape(&self, targets: &[Target]) -> Result<Vec<ExprId>> {
        distinct(targets.iter().map(|target| &target.name))?;
        let mut shape: Option<&Vec<ExprId>> = None;
        for Target { name, axes, .. } in targets {
            let problem = match self.outputs.iter().find(|output| output.name == *name) {
                None => "is not an output; write `let` before an intermediate".into(),
                Some(output) if output.defined.is_some() => "is already defined; an output is defined once".into(),
                Some(output) if output.shape.len() != axes.len() => {
                    format!("has {}; give it one index for each", count(output.shape.len(), "axis", "axes"))
                }
                Some(output) if **shape.get_or_insert(&output.shape) != output.shape => {
                    "has another shape than the first; define them apart".into()
                }
                Some(_) => continue,
            };
            return fail(name.span(), format!("`{name}` {problem}"));
        }
        Ok(shape.expect("there is a target").clone())
    }

    fn require(&mut self, axes: &[Binder], condition: &Expr, message: &LitStr, details: &[Expr]) -> Result<()> {
        let places = message.value().matches("{}").count();
        if places != details.len() {
            let values = count(details.len(), "value follows", "values follow");
            return fail(
                message.span(),
                format!("the message has {places} `{{}}`, but {values} it; give one for each"),
            );
        }
        let check = self.scoped(|checker| {
            let uses: Vec<_> = [condition].into_iter().chain(details).collect();
            let domain = checker.bind_target_axes(axes, &uses, None)?;
            let holds = checker.typed(condition, Type::Bool)?;
            let details = details.iter().map(|detail| checker.scalar(detail)).collect::<Result<_>>()?;
            Ok(Check { domain, holds, message: message.value(), details })
        })?;
        let check = self.lifted_check(check);
        size::limit_rank(check.domain.iter().map(|_| condition.span))?;
        self.graph.checks.push(check);
        Ok(())
    }

    fn gradients(&mut self, names: &[Ident]) -> Result<()> {
        distinct(names)?;
        if let Some(extra) = names.get(MAX_OUTPUTS) {
            return fail(
                extra.span(),
                format!("a kernel may have {MAX_OUTPUTS} gradients; stack some inputs into one"),
            );
        }
        let mut wanted = vec![];
        for name in names {
            let input = self.graph.signature.inputs().find(|&input| *name == self.graph[input].name);
            let input = input.filter(|&input| self.graph[input].kind != ValueKind::Numbers);
            let problem = match input.map(|input| self.graph[input].element) {
                None => "only a tensor parameter has one; name one of those",
                Some(element) if !element.computed().is_float() => {
                    "its elements are not floats; remove it from `#[grad]`"
                }
                Some(_) => {
                    wanted.extend(input);
                    continue;
                }
            };
            return fail(name.span(), format!("`{name}` has no gradient: {problem}"));
        }
        match autodiff::differentiate(&self.graph, &wanted).map(size::fits) {
            Ok(true) => {}
            Err(NoGradient::Unreached(input)) => {
                let name = names.iter().find(|&name| *name == self.graph[input].name).expect("it was asked for");
                let cause = "it reaches the outputs only through indices, conditions, rounding or `detach`, if at all";
                return fail(name.span(), format!("`{name}` has no gradient: {cause}; remove it from `#[grad]`"));
            }
            Ok(false) | Err(NoGradient::TooLarge) => {
                return fail(names[0].span(), "the backward is too large; give each step a `let` in the kernel's body");
            }
        }
        self.graph.signature.differentiable = wanted;
        Ok(())
    }
}
