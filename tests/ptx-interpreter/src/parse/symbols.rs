//! The names in scope in one entry, and the slots and shared windows that they get.
//!
//! A name gets its place when it is first used, so a register or variable that is only declared
//! costs nothing at run time.

use std::collections::HashMap;

use super::Parsed;
use crate::error::Space;
use crate::instruction::{SPECIAL_REGISTERS, Slot};
use crate::kernel::{Kernel, SharedVariable, window_address};
use crate::types::Type;

#[derive(Clone, Copy)]
pub(super) enum Symbol {
    Register(Type),
    Parameter(usize),
    Shared(SharedVariable),
}

#[derive(Clone, Copy)]
pub(super) enum Place {
    Register(Slot, Type),
    Variable(Space, u64),
}

#[derive(Default)]
struct Scope<'text> {
    named: HashMap<&'text str, Symbol>,
    /// `%r<8>`, by its prefix.
    numbered: HashMap<&'text str, (u32, Type)>,
    places: HashMap<&'text str, Place>,
}

impl Scope<'_> {
    fn find(&self, name: &str) -> Option<Symbol> {
        self.named.get(name).copied().or_else(|| {
            let (prefix, number) = split_number(name)?;
            let &(count, of) = self.numbered.get(prefix)?;
            (number < count).then_some(Symbol::Register(of))
        })
    }
}

fn split_number(name: &str) -> Option<(&str, u32)> {
    let prefix = name.trim_end_matches(|last: char| last.is_ascii_digit());
    let digits = &name[prefix.len()..];
    let is_padded = digits.len() > 1 && digits.starts_with('0');
    Some((prefix, digits.parse().ok().filter(|_| !is_padded)?))
}

pub(super) struct Symbols<'text> {
    scopes: Vec<Scope<'text>>,
    slots: Vec<(&'text str, Option<u64>)>,
    literal_slots: HashMap<u64, Slot>,
    shared_variables: Vec<SharedVariable>,
}

impl<'text> Symbols<'text> {
    pub fn new() -> Self {
        Symbols {
            scopes: vec![Scope::default()],
            slots: SPECIAL_REGISTERS.into_iter().chain(["_"]).map(|name| (name, None)).collect(),
            literal_slots: HashMap::new(),
            shared_variables: Vec::new(),
        }
    }

    pub fn open_scope(&mut self) {
        self.scopes.push(Scope::default());
    }

    pub fn close_scope(&mut self) {
        self.scopes.pop();
    }

    fn innermost(&mut self) -> &mut Scope<'text> {
        self.scopes.last_mut().expect("the module's scope is never closed")
    }

    pub fn declare(&mut self, name: &'text str, symbol: Symbol) -> Parsed<()> {
        let scope = self.innermost();
        if scope.find(name).is_some() {
            return Err(format!("`{name}` is declared twice"));
        }
        scope.named.insert(name, symbol);
        Ok(())
    }

    pub fn declare_numbered(&mut self, prefix: &'text str, count: u32, of: Type) -> Parsed<()> {
        let scope = self.innermost();
        let mut earlier = scope.named.keys().filter_map(|name| split_number(name));
        if earlier.any(|(other, number)| other == prefix && number < count)
            || scope.numbered.insert(prefix, (count, of)).is_some()
        {
            return Err(format!("`{prefix}<{count}>` declares a register twice"));
        }
        Ok(())
    }

    pub fn place(&mut self, name: &'text str) -> Parsed<Place> {
        let mut scopes = self.scopes.iter().enumerate().rev();
        let (depth, symbol) = scopes
            .find_map(|(depth, scope)| Some((depth, scope.find(name)?)))
            .ok_or_else(|| format!("`{name}` is not declared"))?;
        if let Some(&place) = self.scopes[depth].places.get(name) {
            return Ok(place);
        }
        let place = match symbol {
            Symbol::Register(of) => {
                self.slots.push((name, None));
                Place::Register(self.slots.len() as Slot - 1, of)
            }
            Symbol::Parameter(index) => Place::Variable(Space::Parameter, window_address(index, 0)),
            Symbol::Shared(variable) => Place::Variable(Space::Shared, self.place_shared(variable)?),
        };
        self.scopes[depth].places.insert(name, place);
        Ok(place)
    }

    fn place_shared(&mut self, variable: SharedVariable) -> Parsed<u64> {
        let variables = &mut self.shared_variables;
        let alias = variables.iter().position(|other| other.size.or(variable.size).is_none());
        let index = alias.unwrap_or_else(|| {
            variables.push(variable);
            variables.len() - 1
        });
        if variables[index].alignment != variable.alignment {
            return Err("the .extern .shared arrays of one entry must agree on alignment".into());
        }
        Ok(window_address(index, variable.alignment))
    }

    pub fn literal(&mut self, value: u64) -> Slot {
        *self.literal_slots.entry(value).or_insert_with(|| {
            self.slots.push(("", Some(value)));
            self.slots.len() as Slot - 1
        })
    }

    pub fn finish(self, kernel: &mut Kernel) {
        kernel.slot_names = self.slots.iter().map(|slot| slot.0.into()).collect();
        kernel.literals = self.slots.iter().map(|slot| slot.1).collect();
        kernel.shared_variables = self.shared_variables;
    }
}
