//! An entry and its statements.

use gatherfuse_ir::{Prim, Scalar};
use gatherfuse_schedule::loops::{Kernel, MaskOp, Operation, Place, Stmt, Var};
use gatherfuse_schedule::split_arguments;

use super::registers::{Writer, suffix};
use super::{comment, templates};

/// The registers of a multiprocessor, and those that a thread may usually take.
const REGISTERS: i64 = 1 << 16;
const REGISTERS_PER_THREAD: i64 = 128;

pub(super) fn entry(name: String, kernel: &Kernel) -> String {
    let mut writer = Writer::new(kernel);
    let (passed, spilled) = split_arguments(&kernel.arguments);
    writer.arguments(passed, "param", "arguments");
    if !spilled.is_empty() {
        let address = writer.fresh(Prim::I64);
        writer.write(format!("ld.param.s64 {address}, [arguments+{}];", 8 * passed.len()));
        writer.arguments(spilled, "global", &address);
    }
    let arguments = std::mem::take(&mut writer.lines).join("\n");
    let body = format!("{arguments}\n\n{}", writer.block(&kernel.body));
    let threads = kernel.host.iter().find_map(|(var, operation)| match operation {
        Operation::Const(threads) if *var == kernel.geometry.workers => Some(*threads as i64),
        _ => None,
    });
    let (threads, words) = (threads.expect("a block's size is a constant"), passed_words(kernel));
    let blocks = REGISTERS / kernel.registers.unwrap_or(REGISTERS_PER_THREAD) / threads;
    templates::Entry { name, words, threads, blocks, registers: writer.counts.into_iter().collect(), body }.to_string()
}

/// The words that come before the number of the first task.
fn passed_words(kernel: &Kernel) -> usize {
    let (passed, spilled) = split_arguments(&kernel.arguments);
    passed.len() + usize::from(!spilled.is_empty())
}

impl Writer<'_> {
    /// Loads `vars` from the words at `base` in a state space.
    fn arguments(&mut self, vars: &[Var], space: &str, base: &str) {
        for (word, &var) in vars.iter().enumerate() {
            let (result, prim, place) = (self.register(var), self.prim(var), format!("[{base}+{}]", 8 * word));
            if prim == Prim::Bool {
                let bits = self.fresh(Prim::I32);
                self.write(format!("ld.{space}.s32 {bits}, {place};\nsetp.ne.s32 {result}, {bits}, 0;"));
            } else {
                self.write(format!("ld.{space}.{} {result}, {place};", suffix(prim)));
            }
            self.remark(var);
        }
    }

    /// Names `var` at the end of the last line.
    fn remark(&mut self, var: Var) {
        if let (Some(name), Some(line)) = (&self.kernel.vars[var.0].name, self.lines.last_mut()) {
            *line += &format!("  // {}", comment(name));
        }
    }

    fn label(&mut self) -> usize {
        self.labels += 1;
        self.labels
    }

    fn block(&mut self, block: &[Stmt]) -> String {
        self.block_then(block, |_| ()).0
    }

    /// The text of `block`, and of whatever `last` writes after it.
    fn block_then<R>(&mut self, block: &[Stmt], last: impl FnOnce(&mut Self) -> R) -> (String, R) {
        let outer = std::mem::take(&mut self.lines);
        block.iter().for_each(|stmt| self.statement(stmt));
        let result = last(self);
        (std::mem::replace(&mut self.lines, outer).join("\n"), result)
    }

    fn statement(&mut self, stmt: &Stmt) {
        match stmt {
            Stmt::Let(var, Operation::Const(bits)) => {
                _ = self.constants.insert(*var, Scalar::from_bits(self.prim(*var), *bits))
            }
            Stmt::Let(var, Operation::Pack(lanes)) => {
                let lanes = lanes.iter().map(|&lane| self.register(lane)).collect();
                self.vectors.insert(*var, lanes);
            }
            Stmt::Let(var, operation) => {
                match *operation {
                    Operation::Load(access) => self.load(*var, access, "", None),
                    Operation::Read(access, guard) => self.load(*var, access, ".nc", guard),
                    _ => self.operation(*var, operation),
                }
                self.remark(*var);
            }
            Stmt::Set(cell, value) => self.operation(*cell, &Operation::Copy(*value)),
            Stmt::Store(access, value) => self.store(*access, *value),
            Stmt::For { counter, start, end, step, body } => {
                let [start, end, step] = [start, end, step].map(|&var| self.operand(var));
                let (label, ty, test) = (self.label(), suffix(self.prim(*counter)), self.fresh(Prim::Bool));
                let (counter, body) = (self.register(*counter), self.block(body));
                self.write(templates::For { label, ty, counter, start, end, step, test, body });
            }
            Stmt::While { head, condition, body } => {
                let (label, (head, condition)) =
                    (self.label(), self.block_then(head, |writer| writer.register(*condition)));
                let body = self.block(body);
                self.write(templates::While { label, head, condition, body });
            }
            Stmt::If { condition, then, otherwise } => {
                let (label, condition) = (self.label(), self.register(*condition));
                let (then, otherwise) = (self.block(then), self.block(otherwise));
                self.write(templates::If { label, condition, then, otherwise });
            }
            Stmt::Prefetch(_) | Stmt::Call(..) | Stmt::Poll => unreachable!("{stmt:?} in a schedule for GPUs"),
            Stmt::Barrier => self.write("bar.sync 0;"),
            Stmt::WarpBarrier => self.write("bar.warp.sync 0xffffffff;"),
            Stmt::Fence => self.write("membar.sys;"),
            Stmt::Note(note) => self.write(format!("// {}", comment(note))),
        }
    }

    fn operation(&mut self, var: Var, operation: &Operation) {
        let (result, prim) = (&self.register(var), self.prim(var));
        match *operation {
            Operation::Place(Place::Task) => {
                let (block, first) = (self.fresh(Prim::I32), self.fresh(Prim::I64));
                self.write(templates::Task { result, words: passed_words(self.kernel), block, first });
            }
            Operation::Place(Place::Thread) => self.write(format!("mov.u32 {result}, %tid.x;")),
            Operation::Place(Place::Shared) => self.write(format!("mov.u32 {result}, shared_memory;")),
            Operation::Copy(x) => self.instruction(&format!("mov.{}", suffix(prim)), result, &[x]),
            Operation::Unary(op, x) => self.unary(result, op, x),
            Operation::Binary(op, a, b) => self.binary(result, op, a, b),
            Operation::Select(condition, a, b) => self.select(result, condition, a, b),
            Operation::Cast(x) => self.cast(result, x, prim),
            Operation::Reinterpret(x) => self.instruction(&format!("mov.b{}", 8 * prim.bytes()), result, &[x]),
            Operation::Extract(vector, lane) => {
                let lane = self.lanes(vector).swap_remove(lane.into());
                self.write(format!("mov.{} {result}, {lane};", suffix(prim)));
            }
            Operation::Mask(op, ref operands) => self.mask(result, op, operands),
            _ => unreachable!("{operation:?} in a schedule for GPUs"),
        }
    }

    fn mask(&mut self, result: &str, op: MaskOp, operands: &[Var]) {
        let (x, bits) = (self.register(operands[0]), 8 * self.prim(operands[0]).bytes());
        let text = match op {
            MaskOp::Ballot => format!("vote.sync.ballot.b32 {result}, {x}, 0xffffffff;"),
            MaskOp::Peers => format!("match.any.sync.b32 {result}, {x}, 0xffffffff;"),
            MaskOp::Shuffle => {
                let halves = (bits == 64).then(|| [(); 2].map(|()| self.fresh(Prim::I32)));
                templates::Shuffle { result, x, source: self.operand(operands[1]), halves }.to_string()
            }
            MaskOp::CountOnes => format!("popc.b32 {result}, {x};"),
            MaskOp::LowestOne => format!("brev.b32 {result}, {x};\nclz.b32 {result}, {result};"),
            MaskOp::HighestOne => format!("clz.b32 {result}, {x};\nsub.s32 {result}, 31, {result};"),
            MaskOp::Bit => format!("shl.b32 {result}, 1, {x};"),
            MaskOp::FetchOr => format!("atom.shared.or.b32 {result}, [{x}], {};", self.operand(operands[1])),
            MaskOp::FetchAdd => format!("atom.shared.add.s32 {result}, [{x}], {};", self.operand(operands[1])),
            MaskOp::ShiftRight => format!("shr.u{bits} {result}, {x}, {};", self.operand(operands[1])),
            MaskOp::MulHigh => format!("mul.hi.u{bits} {result}, {x}, {};", self.operand(operands[1])),
        };
        self.write(text);
    }
}
