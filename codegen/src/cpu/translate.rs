//! Statements and variables, as Cranelift blocks and values.

use std::collections::{BTreeMap, HashMap, HashSet};

use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::{
    AbiParam, Block, Function, InstBuilder, InstructionData, MemFlagsData, Signature, Type, UserFuncName, Value, types,
};
use cranelift_codegen::isa::TargetIsa;
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext, Variable};
use gatherfuse_ir::{DType, Prim, Scalar};
use gatherfuse_schedule::loops::{Kernel, MaskOp, Operation, Place, Stmt, Ty, Var};

use super::arithmetic::reinterpret;
use super::memory;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Running,
    /// The text must be the same in every process.
    Reading,
}

pub(super) fn function(kernel: &Kernel, isa: &dyn TargetIsa, purpose: Purpose) -> Function {
    let mut signature = Signature::new(isa.default_call_conv());
    signature.params = vec![AbiParam::new(types::I64); 5];
    let mut function = Function::with_name_signature(UserFuncName::testcase(&kernel.name), signature);
    let mut context = FunctionBuilderContext::new();
    let mut builder = FunctionBuilder::new(&mut function, &mut context);
    let entry = builder.create_block();
    builder.append_block_params_for_function_params(entry);
    builder.switch_to_block(entry);
    builder.seal_block(entry);
    let params = builder.block_params(entry).try_into().expect("there are five parameters");

    let mut has_calls = false;
    Stmt::walk(&kernel.body, &mut |stmt| has_calls |= matches!(stmt, Stmt::Call(..)));
    let mut translator = Translator {
        builder,
        kernel,
        purpose,
        params,
        values: HashMap::new(),
        cells: HashMap::new(),
        constants: HashMap::new(),
        loaded_in: HashMap::new(),
        splats: HashMap::new(),
        has_calls,
        narrow: HashMap::new(),
        shared_addresses: memory::shared_addresses(kernel),
    };
    for (word, &var) in (0..).zip(&kernel.arguments) {
        // Each word holds its value in its low bytes, which come first on the machines that Cranelift is used for here.
        let flags = MemFlagsData::trusted().with_readonly().with_can_move();
        let value = translator.builder.ins().load(machine_type(kernel.ty(var)), flags, params[0], 8 * word);
        translator.values.insert(var, value);
    }
    translator.block(&kernel.body);
    translator.builder.ins().return_(&[]);
    translator.builder.finalize(isa.frontend_config());
    function
}

pub(super) fn machine_type(ty: Ty) -> Type {
    match (ty.prim, ty.is_vector) {
        (Prim::Bool, _) => types::I8,
        (Prim::I32, false) => types::I32,
        (Prim::I64, false) => types::I64,
        (Prim::I32, true) => types::I32X4,
        (Prim::I64, true) => types::I64X2,
        (Prim::F32, false) => types::F32,
        (Prim::F64, false) => types::F64,
        (Prim::F32, true) => types::F32X4,
        (Prim::F64, true) => types::F64X2,
    }
}

pub(super) struct Translator<'a> {
    pub builder: FunctionBuilder<'a>,
    pub kernel: &'a Kernel,
    purpose: Purpose,
    /// The arguments' address, the task, the previous task, the scratch address and the watch.
    pub params: [Value; 5],
    pub values: HashMap<Var, Value>,
    cells: HashMap<Var, Variable>,
    /// Of a vector, what every lane holds.
    pub constants: HashMap<Var, Scalar>,
    loaded_in: HashMap<Var, Option<Block>>,
    /// If there are calls, the scalar of each splat so far that is no constant.
    splats: HashMap<Var, Var>,
    has_calls: bool,
    /// The scalars that hold an element of at most 16 bits, each with its type and an integer of those bits.
    pub narrow: HashMap<Var, (DType, Value)>,
    shared_addresses: HashSet<Var>,
}

impl Translator<'_> {
    fn block(&mut self, block: &[Stmt]) {
        for stmt in block {
            match stmt {
                Stmt::Let(var, Operation::Splat(scalar)) if let Some(&lane) = self.constants.get(scalar) => {
                    self.constants.insert(*var, lane);
                }
                Stmt::Let(var, operation) => {
                    operation.operands().into_iter().for_each(|operand| self.rematerialise(operand));
                    let value = self.operation(*var, operation);
                    let value = if self.shared_addresses.contains(var) { self.in_register(value) } else { value };
                    self.values.insert(*var, value);
                }
                Stmt::Set(cell, value) => {
                    self.rematerialise(*value);
                    let ty = machine_type(self.kernel.ty(*cell));
                    let variable = *self.cells.entry(*cell).or_insert_with(|| self.builder.declare_var(ty));
                    self.builder.def_var(variable, self.values[value]);
                }
                Stmt::Store(access, value) => {
                    self.rematerialise(*value);
                    self.store(*access, *value)
                }
                Stmt::Call(routine, width, arguments) => self.call(*routine, *width, arguments),
                Stmt::Poll => self.poll(),
                Stmt::Prefetch(address) => self.prefetch(self.values[address]),
                Stmt::For { counter, start, end, step, body } => {
                    let (bounds, outer) = ([start, end, step].map(|var| self.values[var]), self.splat_again(body));
                    match self.carries_vectors(body) {
                        true => self.top_tested_loop(*counter, bounds, body),
                        false => self.for_loop(*counter, bounds, body),
                    }
                    self.values.extend(outer);
                }
                Stmt::While { head, condition, body } => {
                    let [top, inside, after] = self.blocks();
                    self.builder.ins().jump(top, &[]);
                    self.builder.switch_to_block(top);
                    self.block(head);
                    self.branch(self.values[condition], inside, after);
                    // A loop that is cut into blocks seldom has a second.
                    if head.iter().any(|stmt| matches!(stmt, Stmt::For { .. })) {
                        self.builder.set_cold_block(inside);
                    }
                    self.fill(inside, body, top);
                    self.builder.seal_block(top);
                    self.enter(after);
                }
                Stmt::If { condition, then, otherwise } => {
                    let [yes, no, after] = self.blocks();
                    self.branch(self.values[condition], yes, no);
                    // A plain alternative is laid out apart, so that the first branch takes no jump.
                    if !otherwise.is_empty()
                        && otherwise
                            .iter()
                            .all(|stmt| !matches!(stmt, Stmt::For { .. } | Stmt::While { .. } | Stmt::If { .. }))
                    {
                        self.builder.set_cold_block(no);
                    }
                    // Only work that follows a long loop ends with a poll.
                    if matches!(then.last(), Some(Stmt::Poll)) {
                        self.builder.set_cold_block(yes);
                    }
                    self.fill(yes, then, after);
                    self.fill(no, otherwise, after);
                    self.enter(after);
                }
                // The host reads a report only after the call has returned.
                Stmt::Fence | Stmt::Note(_) => {}
                Stmt::Barrier | Stmt::WarpBarrier => unreachable!("a barrier in a schedule for CPUs"),
            }
        }
    }

    /// A constant vector is loaded in each block that uses it. Made before a loop, it would be spilled at every step.
    fn rematerialise(&mut self, var: Var) {
        let (ty, block) = (self.kernel.ty(var), self.builder.current_block());
        let Some(&lane) = self.constants.get(&var).filter(|_| ty.is_vector) else { return };
        if self.loaded_in.insert(var, block) != Some(block) {
            let vector = self.vector_constant(ty, lane.to_bits());
            self.values.insert(var, vector);
        }
    }

    /// With the low bytes of `bits` in each lane.
    pub(super) fn vector_constant(&mut self, ty: Ty, bits: u64) -> Value {
        let lane = &bits.to_le_bytes()[..ty.prim.bytes() as usize];
        let bytes = self.builder.func.dfg.constants.insert(lane.repeat(ty.width() as usize).into());
        self.builder.ins().vconst(machine_type(ty), bytes)
    }

    /// A vector that lives through a call is spilled, and then stored again at every step of a loop that uses it. So a
    /// straight loop gets splats of its own. Gives the values that they replace.
    fn splat_again(&mut self, body: &[Stmt]) -> Vec<(Var, Value)> {
        let operands = body.iter().map(|stmt| match stmt {
            Stmt::Let(_, operation) => Some(operation.operands()),
            Stmt::Set(..) | Stmt::Store(..) | Stmt::Note(_) => Some(vec![]),
            _ => None,
        });
        let operands = operands.collect::<Option<Vec<_>>>().into_iter().flatten().flatten();
        let splats = BTreeMap::from_iter(operands.filter_map(|var| Some((var, *self.splats.get(&var)?))));
        Vec::from_iter(splats.into_iter().map(|(var, scalar)| {
            let own = self.builder.ins().splat(machine_type(self.kernel.ty(var)), self.values[&scalar]);
            (var, self.values.insert(var, own).expect("it was made before"))
        }))
    }

    /// The address of something in this library.
    pub(super) fn own_address(&mut self, address: i64) -> Value {
        const STAND_IN: i64 = 0x7fff_ffff_0000;
        self.builder.ins().iconst(types::I64, if self.purpose == Purpose::Running { address } else { STAND_IN })
    }

    pub(super) fn blocks<const N: usize>(&mut self) -> [Block; N] {
        std::array::from_fn(|_| self.builder.create_block())
    }

    /// Moves to a block whose predecessors are all known.
    pub(super) fn enter(&mut self, block: Block) {
        self.builder.seal_block(block);
        self.builder.switch_to_block(block);
    }

    /// Cranelift lays a branch's second target out first, and takes all that lies between a loop's top and its last
    /// block to be in the loop. A body that came after what follows its loop would lose its registers to that.
    fn branch(&mut self, condition: Value, first: Block, second: Block) {
        let dfg = &self.builder.func.dfg;
        let fails = match dfg.value_def(condition).inst().map(|inst| dfg.insts[inst]) {
            Some(InstructionData::IntCompare { cond, args: [a, b], .. }) => {
                self.builder.ins().icmp(cond.complement(), a, b)
            }
            _ => {
                let zero = self.builder.ins().iconst(types::I8, 0);
                self.builder.ins().icmp(IntCC::Equal, condition, zero)
            }
        };
        self.builder.ins().brif(fails, second, &[], first, &[]);
    }

    fn fill(&mut self, block: Block, stmts: &[Stmt], next: Block) {
        self.enter(block);
        self.block(stmts);
        self.builder.ins().jump(next, &[]);
    }

    /// Whether a loop sets vector variables that were made before it.
    fn carries_vectors(&self, body: &[Stmt]) -> bool {
        let mut carries = false;
        Stmt::walk(body, &mut |stmt| {
            carries |=
                matches!(stmt, Stmt::Set(cell, _) if self.cells.contains_key(cell) && self.kernel.ty(*cell).is_vector)
        });
        carries
    }

    /// Cranelift folds a load into arithmetic only if all that follows from it is used once. A test at the bottom uses
    /// each carried value twice: in the next step, and after the loop.
    fn top_tested_loop(&mut self, counter: Var, [start, end, step]: [Value; 3], body: &[Stmt]) {
        let [top, inside, after] = self.blocks();
        let position = self.builder.append_block_param(top, machine_type(self.kernel.ty(counter)));
        self.builder.ins().jump(top, &[start.into()]);
        self.builder.switch_to_block(top);
        let more = self.builder.ins().icmp(IntCC::SignedLessThan, position, end);
        self.branch(more, inside, after);
        self.enter(inside);
        self.values.insert(counter, position);
        self.block(body);
        let next = self.builder.ins().iadd(position, step);
        self.builder.ins().jump(top, &[next.into()]);
        self.builder.seal_block(top);
        self.enter(after);
    }

    /// Tests at the bottom, after one test at the top.
    fn for_loop(&mut self, counter: Var, [start, end, step]: [Value; 3], body: &[Stmt]) {
        let [inside, after] = self.blocks();
        let position = self.builder.append_block_param(inside, machine_type(self.kernel.ty(counter)));
        let continue_at = |builder: &mut FunctionBuilder, position: Value| {
            let more = builder.ins().icmp(IntCC::SignedLessThan, position, end);
            builder.ins().brif(more, inside, &[position.into()], after, &[]);
        };
        continue_at(&mut self.builder, start);
        self.builder.switch_to_block(inside);
        self.values.insert(counter, position);
        self.block(body);
        let next = self.builder.ins().iadd(position, step);
        continue_at(&mut self.builder, next);
        self.builder.seal_block(inside);
        self.enter(after);
    }

    fn operation(&mut self, result: Var, operation: &Operation) -> Value {
        let ty = self.kernel.ty(result);
        match operation {
            Operation::Const(bits) => {
                self.constants.insert(result, Scalar::from_bits(ty.prim, *bits));
                self.constant(self.constants[&result])
            }
            Operation::Input(_) => unreachable!("inputs belong to the host part"),
            Operation::Mask(MaskOp::ShiftRight, of) => {
                self.builder.ins().ushr(self.values[&of[0]], self.values[&of[1]])
            }
            Operation::Mask(MaskOp::MulHigh, of) => self.builder.ins().umulhi(self.values[&of[0]], self.values[&of[1]]),
            Operation::Mask(..) | Operation::Place(Place::Thread | Place::Shared) => {
                unreachable!("{operation:?} in a schedule for CPUs")
            }
            Operation::Place(Place::Task) => self.params[1],
            Operation::Place(Place::PreviousTask) => self.params[2],
            Operation::Place(Place::Scratch) => self.params[3],
            Operation::Copy(var) => {
                self.cells.get(var).map_or_else(|| self.values[var], |&cell| self.builder.use_var(cell))
            }
            Operation::Unary(op, x) => self.unary(*op, *x),
            Operation::Binary(op, a, b) => self.binary(*op, *a, *b),
            Operation::Select(mask, a, b) if self.kernel.ty(*mask).is_vector => {
                let mask = reinterpret(&mut self.builder, machine_type(ty), self.values[mask]);
                self.builder.ins().bitselect(mask, self.values[a], self.values[b])
            }
            Operation::Select(condition, a, b) => {
                self.builder.ins().select(self.values[condition], self.values[a], self.values[b])
            }
            Operation::Cast(x) => {
                let narrow = self.narrow.get(x).copied().filter(|_| ty.prim == Prim::F32);
                self.narrow.extend(narrow.map(|narrow| (result, narrow)));
                self.cast(*x, ty.prim)
            }
            Operation::Reinterpret(x) => reinterpret(&mut self.builder, machine_type(ty), self.values[x]),
            Operation::Load(access) | Operation::Read(access, None) => {
                self.load(result, *access, self.values[&access.address])
            }
            Operation::Read(access, Some(guard)) => self.guarded_load(result, *access, self.values[guard]),
            Operation::Splat(x) => {
                self.splats.extend(self.has_calls.then_some((result, *x)));
                self.builder.ins().splat(machine_type(ty), self.values[x])
            }
            Operation::Extract(x, lane) => self.builder.ins().extractlane(self.values[x], *lane),
            Operation::Any(mask) => self.builder.ins().vany_true(self.values[mask]),
            Operation::All(mask) => {
                let ty = machine_type(self.kernel.ty(*mask));
                let signs = self.builder.ins().vhigh_bits(types::I32, self.values[mask]);
                let all = self.constant(Scalar::I32((1 << ty.lane_count()) - 1));
                self.builder.ins().icmp(IntCC::Equal, signs, all)
            }
            Operation::Pack(lanes) if let Some(vector) = self.widened_together(lanes) => vector,
            Operation::Pack(lanes) => self.pack(machine_type(ty), lanes.iter().map(|lane| self.values[lane]).collect()),
            Operation::Permute(permutation, of) => self.permute(*permutation, *of),
        }
    }
}
