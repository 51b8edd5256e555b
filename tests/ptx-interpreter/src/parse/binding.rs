//! Checks an operand against the type that its instruction wants there, and gives its slot.

use super::Parsed;
use super::operand::Operand;
use super::symbols::{Place, Symbols};
use crate::error::Space;
use crate::instruction::{Address, Condition, SINK, SPECIAL_REGISTERS, Slot};
use crate::types::{Kind, Type};

/// [`Type::accepts`] or [`Type::accepts_wider`].
pub(super) type Rule = fn(Type, Type) -> bool;

impl<'text> Symbols<'text> {
    pub fn register(&mut self, name: &'text str, wanted: Type, rule: Rule) -> Parsed<Slot> {
        match self.place(name)? {
            Place::Register(slot, of) if rule(wanted, of) => Ok(slot),
            Place::Register(_, of) => Err(format!("`{name}` is {of}, where {wanted} is needed")),
            Place::Variable(..) => Err(format!("`{name}` is not a register")),
        }
    }

    pub fn destination(&mut self, operand: &Operand<'text>, wanted: Type, rule: Rule) -> Parsed<Slot> {
        match operand {
            Operand::Name(name) => self.register(name, wanted, rule),
            _ => Err("the destination must be a register".into()),
        }
    }

    /// A destination that may be `_`.
    pub fn optional_destination(&mut self, operand: &Operand<'text>, wanted: Type, rule: Rule) -> Parsed<Slot> {
        match operand {
            Operand::Name("_") => Ok(SINK),
            _ => self.destination(operand, wanted, rule),
        }
    }

    pub fn source(&mut self, operand: &Operand<'text>, wanted: Type, rule: Rule) -> Parsed<Slot> {
        match *operand {
            Operand::Name(name) => self.register(name, wanted, rule),
            Operand::Integer(value) if wanted == Type::PREDICATE => Ok(self.literal((value != 0).into())),
            Operand::Integer(value) if wanted.kind != Kind::Float => {
                if !(-(1 << (wanted.bits - 1))..1 << wanted.bits).contains(&value) {
                    return Err(format!("{value} does not fit in {wanted}"));
                }
                Ok(self.literal(value as u64))
            }
            Operand::Float { bits, width } if wanted.accepts(Type::new(Kind::Float, width)) => Ok(self.literal(bits)),
            _ => Err(format!("expected a register or literal of type {wanted}")),
        }
    }

    pub fn sources<const COUNT: usize>(
        &mut self,
        operands: [&Operand<'text>; COUNT],
        wanted: &[Type],
    ) -> Parsed<[Slot; COUNT]> {
        let mut slots = [SINK; COUNT];
        for ((slot, operand), &wanted) in slots.iter_mut().zip(operands).zip(wanted) {
            *slot = self.source(operand, wanted, Type::accepts)?;
        }
        Ok(slots)
    }

    /// The source of a `mov` or `cvt`, which alone may be a special register.
    pub fn special_or_source(&mut self, operand: &Operand<'text>, wanted: Type, rule: Rule) -> Parsed<Slot> {
        if let Operand::Name(name) = operand
            && let Some(slot) = SPECIAL_REGISTERS.iter().position(|special| special == name)
        {
            if !rule(wanted, Type::U32) {
                return Err(format!("`{name}` is .u32, where {wanted} is needed"));
            }
            return Ok(slot as Slot);
        }
        self.source(operand, wanted, rule)
    }

    /// The source of a `mov`, which alone may be the address of a variable.
    pub fn move_source(&mut self, operand: &Operand<'text>, wanted: Type) -> Parsed<Slot> {
        let (name, offset) = match *operand {
            Operand::Name(name) => (name, 0),
            Operand::Displaced(name, offset) => (name, offset),
            _ => return self.source(operand, wanted, Type::accepts),
        };
        match self.place(name) {
            Ok(Place::Variable(_, address)) if wanted.bits >= 32 && wanted.kind != Kind::Float => {
                Ok(self.literal(address.wrapping_add_signed(offset)))
            }
            _ => self.special_or_source(operand, wanted, Type::accepts),
        }
    }

    pub fn condition(&mut self, operand: &Operand<'text>) -> Parsed<Condition> {
        let (name, negated) = match *operand {
            Operand::Name(name) => (name, false),
            Operand::Negated(name) => (name, true),
            _ => return Err("expected a predicate register".into()),
        };
        Ok(Condition { predicate: self.register(name, Type::PREDICATE, Type::accepts)?, negated })
    }

    pub fn address(&mut self, operand: &Operand<'text>, space: Space) -> Parsed<Address> {
        let &Operand::Address(name, offset) = operand else {
            return Err("expected an address in brackets".into());
        };
        let (base, bits) = match self.place(name)? {
            Place::Variable(home, address) if home == space => (self.literal(address), 64),
            Place::Register(slot, of) if Type::U64.accepts(of) => (slot, 64),
            Place::Register(slot, of) if Type::U32.accepts(of) && space != Space::Global => (slot, 32),
            _ => return Err(format!("`{name}` cannot be a {space:?} address")),
        };
        Ok(Address { space, base, bits, offset })
    }

    /// The elements of a vector operand, which must agree in type.
    pub fn elements<'list>(&mut self, operand: &'list Operand<'text>, count: u8) -> Parsed<&'list [Operand<'text>]> {
        let elements = match operand {
            Operand::Vector(elements) => elements,
            scalar => std::slice::from_ref(scalar),
        };
        if elements.len() != usize::from(count) {
            return Err(format!("expected {count} values, found {}", elements.len()));
        }
        let has_integer = elements.iter().any(|element| matches!(element, Operand::Integer(_)));
        let mut earlier: Vec<Type> = Vec::new();
        for element in elements {
            let of = match *element {
                Operand::Float { width, .. } => Type::new(Kind::Float, width),
                Operand::Name(name) if let Ok(Place::Register(_, of)) = self.place(name) => of,
                _ => continue,
            };
            if (has_integer && of.kind == Kind::Float) || !earlier.iter().all(|other| other.accepts(of)) {
                return Err("the elements of a vector differ in type".into());
            }
            earlier.push(of);
        }
        Ok(elements)
    }
}
