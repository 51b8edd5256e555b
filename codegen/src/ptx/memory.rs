//! Loads and stores, with the conversion between each element type and the type it is computed in.

use gatherfuse_ir::{DType, Prim, Scalar};
use gatherfuse_schedule::loops::{Access, Var};

use super::registers::{Class, Writer, immediate};
use super::templates;

/// The type of a load or store. Integers narrower than their register are extended and truncated by the access itself.
fn access_type(dtype: DType) -> &'static str {
    match dtype {
        DType::F16 => "b16",
        DType::BF16 | DType::U16 => "u16",
        DType::F32 => "f32",
        DType::F64 => "f64",
        DType::U8 | DType::Bool => "u8",
        DType::U32 => "u32",
        DType::I8 => "s8",
        DType::I16 => "s16",
        DType::I32 => "s32",
        DType::I64 | DType::U64 => "s64",
    }
}

/// The modifier of an access to these registers, and its operand.
fn group(registers: &[String]) -> (String, String) {
    match registers {
        [only] => (String::new(), only.clone()),
        _ => (format!(".v{}", registers.len()), format!("{{{}}}", registers.join(", "))),
    }
}

impl Writer<'_> {
    /// The state space, and the address in brackets.
    fn place(&mut self, Access { address, offset, .. }: Access) -> (&'static str, String) {
        let space = if self.prim(address) == Prim::I32 { "shared" } else { "global" };
        let offset = if offset == 0 { String::new() } else { format!("+{offset}") };
        (space, format!("[{}{offset}]", self.register(address)))
    }

    /// The class of the register that an element passes through, if it is converted on its way.
    fn raw_class(dtype: DType) -> Option<Class> {
        match dtype {
            DType::F16 => Some(Class::Half),
            DType::BF16 | DType::Bool => Some(Prim::I32.into()),
            _ => None,
        }
    }

    fn raw_registers(&mut self, dtype: DType, lanes: &[String]) -> Vec<String> {
        lanes
            .iter()
            .map(|lane| Self::raw_class(dtype).map_or_else(|| lane.clone(), |class| self.fresh(class)))
            .collect()
    }

    pub(super) fn load(&mut self, var: Var, access: Access, modifier: &str, guard: Option<Var>) {
        let (results, (space, place)) = (self.lanes(var), self.place(access));
        let raws = self.raw_registers(access.dtype, &results);
        let predicate = guard.map_or(String::new(), |guard| format!("@{} ", self.register(guard)));
        let (vector, operand) = group(&raws);
        if guard.is_some() {
            let class = Self::raw_class(access.dtype).unwrap_or(self.prim(var).into());
            let zero = if let Class::Of(prim) = class { Scalar::I64(0).cast(prim) } else { Scalar::I64(0) };
            self.write(format!("mov.{} {operand}, {};", class.ty(), immediate(zero)));
        }
        self.write(format!(
            "{predicate}ld.{space}{modifier}{vector}.{} {operand}, {place};",
            access_type(access.dtype)
        ));
        for (result, raw) in results.iter().zip(raws) {
            match access.dtype {
                DType::F16 => self.write(format!("cvt.f32.f16 {result}, {raw};")),
                DType::BF16 => self.write(format!("shl.b32 {raw}, {raw}, 16;\nmov.b32 {result}, {raw};")),
                DType::Bool => self.write(format!("setp.ne.s32 {result}, {raw}, 0;")),
                _ => {}
            }
        }
    }

    pub(super) fn store(&mut self, access: Access, var: Var) {
        let (values, (space, place)) = (self.lanes(var), self.place(access));
        let raws = self.raw_registers(access.dtype, &values);
        for (x, raw) in values.into_iter().zip(&raws) {
            match access.dtype {
                DType::F16 => self.write(format!("cvt.rn.f16.f32 {raw}, {x};")),
                DType::BF16 => {
                    let (odd, is_nan) = (self.fresh(Prim::I32), self.fresh(Prim::Bool));
                    self.write(templates::NarrowBf16 { result: raw, x, odd, is_nan });
                }
                DType::Bool => self.cast(raw, var, Prim::I32),
                _ => {}
            }
        }
        let (vector, operand) = group(&raws);
        self.write(format!("st.{space}{vector}.{} {place}, {operand};", access_type(access.dtype)));
    }
}
