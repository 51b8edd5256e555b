//! Prints a kernel as indented text.

use std::collections::HashMap;
use std::fmt::{self, Write};

use super::{Access, Input, Kernel, Operation, Stmt, Ty, Var};
use gatherfuse_ir::Scalar;

impl fmt::Display for Ty {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.prim.dtype())?;
        if self.is_vector { write!(f, "x{}", self.width()) } else { Ok(()) }
    }
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut printer = Printer { kernel: self, constants: HashMap::new(), text: String::new() };
        printer.kernel()?;
        f.write_str(&printer.text)
    }
}

struct Printer<'k> {
    kernel: &'k Kernel,
    /// Printed where they are used.
    constants: HashMap<Var, Scalar>,
    text: String,
}

impl Printer<'_> {
    fn kernel(&mut self) -> fmt::Result {
        let kernel = self.kernel;
        writeln!(self.text, "kernel {}\nhost {{", kernel.name)?;
        let host: Vec<_> = kernel.host.iter().map(|(var, operation)| Stmt::Let(*var, operation.clone())).collect();
        self.block(&host, 1)?;
        let geometry = kernel.geometry.map(|var| self.var(var));
        writeln!(self.text, "    launch {} tasks on {} workers", geometry.tasks, geometry.workers)?;
        writeln!(
            self.text,
            "    with {} bytes of scratch, {} of exchange",
            geometry.scratch_bytes, geometry.inter_launch_bytes
        )?;
        writeln!(self.text, "}}\ntask {{")?;
        self.block(&kernel.body, 1)?;
        writeln!(self.text, "}}")
    }

    fn var(&self, var: Var) -> String {
        match (self.constants.get(&var), &self.kernel.vars[var.0].name) {
            (Some(constant), _) => constant.to_string(),
            (None, Some(name)) => format!("{name}.{}", var.0),
            (None, None) => format!("v{}", var.0),
        }
    }

    fn access(&self, Access { dtype, address, offset }: Access) -> String {
        let offset = if offset == 0 { String::new() } else { format!(" + {offset}") };
        format!("{dtype}[{}{offset}]", self.var(address))
    }

    fn operation(&self, operation: &Operation) -> String {
        let args: Vec<_> = operation.operands().into_iter().map(|var| self.var(var)).collect();
        let call = |name: &dyn fmt::Debug| format!("{}({})", format!("{name:?}").to_lowercase(), args.join(", "));
        match operation {
            Operation::Const(bits) => bits.to_string(),
            Operation::Input(Input::Symbol(_)) => "symbol".into(),
            Operation::Input(Input::Address(_)) => "address".into(),
            Operation::Input(Input::Stride(_, dim)) => format!("stride {dim}"),
            Operation::Input(input) => call(input),
            Operation::Place(place) => call(place),
            Operation::Copy(_) => args[0].clone(),
            Operation::Unary(op, _) => call(op),
            Operation::Binary(op, ..) => {
                op.symbol().map_or_else(|| call(op), |symbol| args.join(&format!(" {symbol} ")))
            }
            Operation::Select(..) => format!("{} ? {} : {}", args[0], args[1], args[2]),
            Operation::Cast(_) => call(&format_args!("cast")),
            Operation::Reinterpret(_) => call(&format_args!("reinterpret")),
            Operation::Load(access) | Operation::Read(access, None) => self.access(*access),
            Operation::Read(access, Some(_)) => format!("{} ? {} : 0", args[1], self.access(*access)),
            Operation::Mask(op, _) => call(op),
            Operation::Splat(_) => call(&format_args!("splat")),
            Operation::Extract(_, lane) => format!("{}[{lane}]", args[0]),
            Operation::Any(_) => call(&format_args!("any")),
            Operation::All(_) => call(&format_args!("all")),
            Operation::Pack(_) => call(&format_args!("pack")),
            Operation::Permute(permutation, _) => {
                call(&format_args!("{}_lanes", format!("{permutation:?}").to_lowercase()))
            }
        }
    }

    fn block(&mut self, block: &[Stmt], depth: usize) -> fmt::Result {
        let indent = "    ".repeat(depth);
        for stmt in block {
            let (line, inner): (String, Vec<(&[Stmt], String)>) = match stmt {
                Stmt::Let(var, Operation::Const(bits)) => {
                    self.constants.insert(*var, Scalar::from_bits(self.kernel.ty(*var).prim, *bits));
                    continue;
                }
                Stmt::Let(var, operation) => {
                    (format!("{}: {} = {}", self.var(*var), self.kernel.ty(*var), self.operation(operation)), vec![])
                }
                Stmt::Set(var, value) => (format!("{} <- {}", self.var(*var), self.var(*value)), vec![]),
                Stmt::Store(access, value) => (format!("{} <- {}", self.access(*access), self.var(*value)), vec![]),
                Stmt::Prefetch(address) => (format!("prefetch {}", self.var(*address)), vec![]),
                Stmt::Call(routine, _, arguments) => {
                    let arguments = Vec::from_iter(arguments.iter().map(|&var| self.var(var)));
                    (format!("call {routine:?}({})", arguments.join(", ")), vec![])
                }
                Stmt::Poll => ("poll".into(), vec![]),
                Stmt::Barrier => ("barrier".into(), vec![]),
                Stmt::WarpBarrier => ("warp barrier".into(), vec![]),
                Stmt::Fence => ("fence".into(), vec![]),
                Stmt::Note(note) => (format!("// {note}"), vec![]),
                Stmt::For { counter, start, end, step, body } => {
                    let [counter, start, end, step] = [counter, start, end, step].map(|var| self.var(*var));
                    let step = if step == "1" { String::new() } else { format!(" step {step}") };
                    (format!("for {counter} in {start}..{end}{step} {{"), vec![(body, "}".into())])
                }
                Stmt::While { head, condition, body } => {
                    ("loop {".into(), vec![(head, format!("}} while {} {{", self.var(*condition))), (body, "}".into())])
                }
                Stmt::If { condition, then, otherwise } if otherwise.is_empty() => {
                    (format!("if {} {{", self.var(*condition)), vec![(then, "}".into())])
                }
                Stmt::If { condition, then, otherwise } => (
                    format!("if {} {{", self.var(*condition)),
                    vec![(then, "} else {".into()), (otherwise, "}".into())],
                ),
            };
            writeln!(self.text, "{indent}{line}")?;
            for (block, closing) in inner {
                self.block(block, depth + 1)?;
                writeln!(self.text, "{indent}{closing}")?;
            }
        }
        Ok(())
    }
}
