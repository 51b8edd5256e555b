//! The helpers, constants and enums that a source can use: the prelude's, its modules', and its own.

use std::collections::HashMap;

use syn::{Error, Ident, Result};

use crate::ast::{Enum, Helper};

/// Where an item is defined. Each layer sees itself and the earlier ones, and its names hide theirs.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Layer {
    Prelude,
    Standard,
    Modules,
    Source,
}

/// The items of one kind. A name hides only names of its own kind.
pub struct Items<T>(HashMap<(Layer, String), T>);

impl<T> Default for Items<T> {
    fn default() -> Self {
        Items(HashMap::new())
    }
}

impl<T> Items<T> {
    fn add(&mut self, layer: Layer, name: Ident, item: T) -> Result<()> {
        match self.0.insert((layer, name.to_string()), item) {
            Some(_) => Err(Error::new(name.span(), format!("`{name}` appears twice; give each its own name"))),
            None => Ok(()),
        }
    }

    /// What `name` means to code in the layer `from`.
    pub fn find(&self, name: &Ident, from: Layer) -> Option<(Layer, &T)> {
        let mut layers =
            [Layer::Source, Layer::Modules, Layer::Standard, Layer::Prelude].into_iter().filter(|&layer| layer <= from);
        layers.find_map(|layer| Some((layer, self.0.get(&(layer, name.to_string()))?)))
    }

    /// All that code in the layer `from` sees, in no order.
    pub fn visible(&self, from: Layer) -> impl Iterator<Item = (&str, &T)> {
        self.0.iter().filter(move |((layer, _), _)| *layer <= from).map(|((_, name), item)| (name.as_str(), item))
    }
}

#[derive(Default)]
pub struct Helpers {
    pub functions: Items<Helper>,
    pub constants: Items<Helper>,
    pub enums: Items<Enum>,
}

impl Helpers {
    pub fn add(&mut self, layer: Layer, helpers: Vec<Helper>, enums: Vec<Enum>) -> Result<()> {
        for helper in helpers {
            let items = if helper.is_constant { &mut self.constants } else { &mut self.functions };
            items.add(layer, helper.name.clone(), helper)?;
        }
        enums.into_iter().try_for_each(|item| self.enums.add(layer, item.name.clone(), item))
    }
}
