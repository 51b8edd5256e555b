//! The helpers that a source can call: the prelude's, its modules', and its own.

use std::collections::HashMap;

use syn::{Error, Ident, Result};

use crate::ast::Helper;

/// Where a helper is defined. Each layer sees itself and the earlier ones, and its names hide theirs.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Layer {
    Prelude,
    Standard,
    Modules,
    Source,
}

#[derive(Default)]
pub struct Helpers(HashMap<(Layer, String), Helper>);

impl Helpers {
    pub fn add(&mut self, layer: Layer, helpers: Vec<Helper>) -> Result<()> {
        helpers.into_iter().try_for_each(|helper| {
            let name = helper.name.clone();
            match self.0.insert((layer, name.to_string()), helper) {
                Some(_) => Err(Error::new(name.span(), format!("`{name}` appears twice; give each its own name"))),
                None => Ok(()),
            }
        })
    }

    /// What `name` means to code in the layer `from`.
    pub fn find(&self, name: &Ident, from: Layer) -> Option<(Layer, &Helper)> {
        let mut layers =
            [Layer::Source, Layer::Modules, Layer::Standard, Layer::Prelude].into_iter().filter(|&layer| layer <= from);
        layers.find_map(|layer| Some((layer, self.0.get(&(layer, name.to_string()))?)))
    }

    pub fn names(&self, from: Layer) -> impl Iterator<Item = &str> {
        let functions = self.0.iter().filter(move |((layer, _), helper)| *layer <= from && !helper.is_constant);
        functions.map(|((_, name), _)| name.as_str())
    }
}
