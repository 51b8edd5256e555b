//! Arithmetic, made to mean what it does on a CPU where PTX differs.

use gatherfuse_ir::{BinaryOp, Prim, Scalar, UnaryOp};
use gatherfuse_schedule::loops::Var;

use super::registers::{Writer, immediate, suffix};
use super::templates;

impl Writer<'_> {
    pub(super) fn instruction(&mut self, opcode: &str, result: &str, operands: &[Var]) {
        let operands: Vec<_> = operands.iter().map(|&var| self.operand(var)).collect();
        self.write(format!("{opcode} {result}, {};", operands.join(", ")));
    }

    pub(super) fn unary(&mut self, result: &str, op: UnaryOp, x: Var) {
        let ty = suffix(self.prim(x));
        let opcode = match op {
            UnaryOp::Neg => "neg".into(),
            UnaryOp::Abs => "abs".into(),
            UnaryOp::Not => "not".into(),
            UnaryOp::Sqrt => "sqrt.rn".into(),
            UnaryOp::Floor => format!("cvt.rmi.{ty}"),
            UnaryOp::Ceil => format!("cvt.rpi.{ty}"),
            UnaryOp::Round => format!("cvt.rni.{ty}"),
            _ => unreachable!("{op:?} is written out by now"),
        };
        self.instruction(&format!("{opcode}.{ty}"), result, &[x]);
    }

    pub(super) fn binary(&mut self, result: &str, op: BinaryOp, a: Var, b: Var) {
        let prim = self.prim(a);
        let (mut ty, bits) = (suffix(prim), 8 * prim.bytes());
        let safe_divisor = self.constants.get(&b).map(|known| known.to_i64()).filter(|&known| known > 0);
        let opcode = match (op, prim.is_float()) {
            (BinaryOp::Min | BinaryOp::Max, true) => {
                let (a, b, is_nan) = (self.operand(a), self.operand(b), self.fresh(Prim::Bool));
                return self.write(templates::Extreme {
                    result,
                    op: if op == BinaryOp::Min { "min" } else { "max" },
                    ty,
                    a,
                    b,
                    is_nan,
                });
            }
            // The assembler would divide in full, even by these.
            (BinaryOp::Div | BinaryOp::Rem, false)
                if let Some(divisor) = safe_divisor.filter(|known| known.count_ones() == 1) =>
            {
                let (is_remainder, a, spare) = (op == BinaryOp::Rem, self.operand(a), self.fresh(prim));
                return self.write(templates::DivideByShift { result, is_remainder, bits, a, divisor, spare });
            }
            (BinaryOp::Div | BinaryOp::Rem, false) if safe_divisor.is_none() => {
                let (a, b, spare, special) =
                    (self.operand(a), self.operand(b), self.fresh(prim), self.fresh(Prim::Bool));
                return self.write(templates::Divide {
                    result,
                    is_remainder: op == BinaryOp::Rem,
                    bits,
                    a,
                    b,
                    spare,
                    special,
                });
            }
            (BinaryOp::And | BinaryOp::Or, _) => {
                ty = match prim {
                    Prim::I32 => "b32",
                    Prim::I64 => "b64",
                    _ => ty,
                };
                if op == BinaryOp::And { "and" } else { "or" }
            }
            (BinaryOp::BitAnd, _) => return self.instruction("and.b64", result, &[a, b]),
            (BinaryOp::BitOr, _) => return self.instruction("or.b64", result, &[a, b]),
            (BinaryOp::BitXor, _) => return self.instruction("xor.b64", result, &[a, b]),
            // A count has 32 bits here, and one past the width would be clamped.
            (BinaryOp::ShiftLeft | BinaryOp::ShiftRight, _) => {
                let (a, b, count) = (self.operand(a), self.register(b), self.fresh(Prim::I32));
                let shift = if op == BinaryOp::ShiftLeft { "shl.b64" } else { "shr.s64" };
                return self.write(format!(
                    "cvt.s32.s64 {count}, {b};\nand.b32 {count}, {count}, 63;\n{shift} {result}, {a}, {count};"
                ));
            }
            (BinaryOp::Add, true) => "add.rn",
            (BinaryOp::Sub, true) => "sub.rn",
            (BinaryOp::Mul, true) => "mul.rn",
            (BinaryOp::Div, true) => "div.rn",
            (BinaryOp::Ne, true) => "setp.neu",
            (BinaryOp::Add, false) => "add",
            (BinaryOp::Sub, false) => "sub",
            (BinaryOp::Mul, false) => "mul.lo",
            (BinaryOp::Div, false) => "div",
            (BinaryOp::Ne, false) => "setp.ne",
            (BinaryOp::Rem, _) => "rem",
            (BinaryOp::Min, _) => "min",
            (BinaryOp::Max, _) => "max",
            (BinaryOp::Eq, _) => "setp.eq",
            (BinaryOp::Lt, _) => "setp.lt",
            (BinaryOp::Le, _) => "setp.le",
        };
        self.instruction(&format!("{opcode}.{ty}"), result, &[a, b]);
    }

    pub(super) fn select(&mut self, result: &str, condition: Var, a: Var, b: Var) {
        match self.prim(a) {
            Prim::Bool => {
                let [condition, a, b] = [condition, a, b].map(|var| self.register(var));
                self.write(format!("mov.pred {result}, {b};\n@{condition} mov.pred {result}, {a};"));
            }
            prim => self.instruction(&format!("selp.{}", suffix(prim)), result, &[a, b, condition]),
        }
    }

    pub(super) fn cast(&mut self, result: &str, var: Var, to: Prim) {
        let (from, x) = (self.prim(var), self.register(var));
        let (source, target) = (suffix(from), suffix(to));
        let number = |value, prim| immediate(Scalar::I64(value).cast(prim));
        let text = match (from, to) {
            (Prim::Bool, _) => format!("selp.{target} {result}, {}, {}, {x};", number(1, to), number(0, to)),
            (_, Prim::Bool) => format!(
                "setp.{}.{source} {result}, {x}, {};",
                if from.is_float() { "neu" } else { "ne" },
                number(0, from)
            ),
            (Prim::F32, Prim::F64) | (Prim::I32 | Prim::I64, Prim::I32 | Prim::I64) => {
                format!("cvt.{target}.{source} {result}, {x};")
            }
            (_, Prim::F32 | Prim::F64) => format!("cvt.rn.{target}.{source} {result}, {x};"),
            (_, Prim::I64) => templates::Truncate { result, ty: source, x, is_nan: self.fresh(Prim::Bool) }.to_string(),
            (_, Prim::I32) => unreachable!("only schedules use i32, and not for floats"),
        };
        self.write(text);
    }
}
