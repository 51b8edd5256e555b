//! Checks a kernel's type parameters, parameters and outputs, and puts their names in scope.

use gatherfuse_ir::interpret::Bindings;
use gatherfuse_ir::{
    Bound, DType, Element, ExprId, Op, Param, ParamKind, Scalar, SymbolId, SymbolKind, Type, TypeParam,
};
use syn::{Ident, Result};

use super::inputs::declared;
use super::size::limit_rank;
use super::{Checker, MAX_OUTPUTS, Operand, Pending, distinct, fail};
use crate::ast::{self, Expr, Kernel, TypeName, is_type};
use crate::helpers::Layer;

fn misplaced_enum<T>(name: &Ident) -> Result<T> {
    fail(name.span(), format!("only an option or a `const` is declared as a `{name}`; use `i64` here"))
}

impl Checker<'_> {
    pub(super) fn signature(&mut self, kernel: &Kernel) -> Result<()> {
        (self.graph.signature.name, self.graph.signature.doc) = (kernel.name.to_string(), kernel.doc.clone());
        self.type_params(kernel)?;
        distinct(
            kernel.params.iter().map(|param| &param.name).chain(kernel.outputs.iter().map(|output| &output.name)),
        )?;
        let is_variant = |name: &&Ident| ["None", "Some", "Ok", "Err"].iter().any(|variant| name == variant);
        if let Some(name) = kernel.params.iter().map(|param| &param.name).find(is_variant) {
            return fail(name.span(), format!("Rust allows no parameter called `{name}`; choose another name"));
        }
        if let Some(extra) = kernel.outputs.get(MAX_OUTPUTS) {
            return fail(extra.name.span(), format!("a kernel may have {MAX_OUTPUTS} outputs; stack some into one"));
        }
        let tensors = || kernel.params.iter().filter_map(declared);
        for name in
            kernel.outputs.iter().map(|output| &output.element).chain(tensors().map(|(element, _)| element)).rev()
        {
            self.float = Some(self.element(name)?.computed()).filter(|ty| ty.is_float()).unwrap_or(self.float);
        }

        // A shape may use any option and any tensor's sizes, whatever their order.
        let options: Vec<_> = kernel.params.iter().map(|param| self.option(param)).collect::<Result<_>>()?;
        self.declare_batch(kernel)?;
        for name in tensors().flat_map(|(_, shape)| shape).filter_map(Expr::as_name) {
            if self.is_new_size(name) {
                self.symbol(name, SymbolKind::Dimension)?;
            }
        }
        for (param, option) in kernel.params.iter().zip(options) {
            let kind = match option {
                Some(option) => option,
                None => ParamKind::Tensor(self.input(param)?),
            };
            self.graph.signature.params.push(Param {
                name: param.name.to_string(),
                doc: param.doc.clone(),
                kind,
                gradient_of: None,
            });
        }

        for output in &kernel.outputs {
            let (element, shape) = (self.element(&output.element)?, self.shape(&output.shape)?);
            self.check_batch_axes(&Vec::from_iter(&output.shape), &shape)?;
            if matches!(element, Element::Param(param) if self.graph.signature.type_params[param].bound != Bound::Float)
            {
                return fail(
                    output.element.name.span(),
                    "an output's type cannot be an `Element`; bound it by `Float`, or use `Wide<..>`",
                );
            }
            self.outputs.push(Pending { name: output.name.clone(), element, shape, defined: None });
        }
        for (position, (name, _)) in kernel.type_params.iter().enumerate() {
            if !self.graph.signature.inputs().any(|input| self.graph[input].element == Element::Param(position)) {
                return fail(
                    name.span(),
                    format!("no input is of type `{name}`, so a call cannot tell what it is; use or remove it"),
                );
            }
        }
        Ok(())
    }

    fn type_params(&mut self, kernel: &Kernel) -> Result<()> {
        distinct(kernel.type_params.iter().map(|(name, _)| name))?;
        for (name, bound) in &kernel.type_params {
            if *name == kernel.name || is_type(name) || self.helpers.enums.find(name, Layer::Source).is_some() {
                return fail(
                    name.span(),
                    format!("`{name}` already names a type or this kernel; use a name such as `T`"),
                );
            }
            let bound = match bound.to_string().as_str() {
                "Float" => Bound::Float,
                "Element" => Bound::Element,
                _ => {
                    return fail(
                        bound.span(),
                        format!("unknown bound `{bound}`; use `Float`, or `Element` for any type"),
                    );
                }
            };
            self.graph.signature.type_params.push(TypeParam { name: name.to_string(), bound });
        }
        Ok(())
    }

    /// A size may have the name of one of the prelude's constants.
    pub(super) fn is_new_size(&self, name: &Ident) -> bool {
        self.find(name).is_none() && self.constant(name).is_none_or(|(layer, _)| layer < Layer::Modules)
    }

    pub(super) fn symbol(&mut self, name: &Ident, kind: SymbolKind) -> Result<SymbolId> {
        let symbol = self.graph.signature.add_symbol(name.to_string(), kind);
        let expr = self.graph.symbol(symbol);
        let operand =
            if let SymbolKind::Choice(place) = kind { Operand::Choice(place, expr) } else { Operand::Scalar(expr) };
        self.declare(name, operand)?;
        Ok(symbol)
    }

    fn option(&mut self, param: &ast::Param) -> Result<Option<ParamKind>> {
        Ok(Some(match &param.kind {
            ast::ParamKind::Tensor(..) | ast::ParamKind::List { .. } => return Ok(None),
            ast::ParamKind::Sizes(names) if names.is_empty() => {
                return fail(param.name.span(), "this list of sizes is empty; name at least one, as in `[H, W]`");
            }
            ast::ParamKind::Sizes(names) => {
                ParamKind::Sizes(names.iter().map(|name| self.symbol(name, SymbolKind::Size)).collect::<Result<_>>()?)
            }
            ast::ParamKind::Scalar(ty, default) if ty.name == "Size" && !ty.is_wide => match default {
                None => ParamKind::Size(self.symbol(&param.name, SymbolKind::Size)?),
                Some(default) => {
                    return fail(default.span, "a `Size` has no default; remove it, or make this an `i64`");
                }
            },
            ast::ParamKind::Scalar(ty, default) => {
                let kind = match self.as_enum(ty) {
                    Some(place) => SymbolKind::Choice(place),
                    None => SymbolKind::Scalar(self.scalar_type(ty)?),
                };
                let default = default.as_ref().map(|default| self.default(default, ty)).transpose()?;
                ParamKind::Scalar { symbol: self.symbol(&param.name, kind)?, default }
            }
        }))
    }

    fn default(&mut self, expr: &Expr, ty: &TypeName) -> Result<Scalar> {
        let (Operand::Scalar(value) | Operand::Choice(_, value)) = self.declared_as(expr, ty)? else {
            unreachable!("it has the type of an option")
        };
        let exprs = &self.graph.exprs;
        let is_open = |id| matches!(exprs[id].op, Op::Symbol(_));
        if !exprs.is_uniform(value) || exprs.reachable([value]).into_iter().any(is_open) {
            return fail(expr.span, "a default is a constant; write a number, `true` or `false`");
        }
        let widest = Bindings { dtypes: vec![DType::F64; self.graph.signature.type_params.len()], symbols: vec![] };
        Ok(exprs.as_const(value).unwrap_or_else(|| widest.evaluate(&self.graph, value)))
    }

    /// `expr`, which must be of the type `ty`.
    pub(super) fn declared_as(&mut self, expr: &Expr, ty: &TypeName) -> Result<Operand> {
        if let Some(place) = self.as_enum(ty) {
            let operand = self.operand(expr)?;
            return self.choice(&operand, place, expr.span).map(|_| operand);
        }
        let (ty, outer) = (self.scalar_type(ty)?, self.float);
        // The `1.0 / 3.0` of an `f64` is divided in that.
        self.float = if ty.is_float() { ty } else { outer };
        let value = self.typed(expr, ty);
        self.float = outer;
        value.map(Operand::Scalar)
    }

    pub(super) fn shape(&mut self, sizes: &[Expr]) -> Result<Vec<ExprId>> {
        limit_rank(sizes.iter().map(|size| size.span))?;
        sizes.iter().map(|size| self.fixed_size(size)).collect()
    }

    pub(super) fn element(&self, TypeName { name, is_wide }: &TypeName) -> Result<Element> {
        let param = self.graph.signature.type_params.iter().position(|param| *name == param.name);
        match (param, DType::ALL.iter().find(|dtype| name == dtype.name())) {
            (Some(param), _) if *is_wide => Ok(Element::Computed(Type::Wide(param))),
            (Some(param), _) => Ok(Element::Param(param)),
            (None, Some(&dtype)) if !is_wide => Ok(Element::Fixed(dtype)),
            _ if self.helpers.enums.find(name, self.layer()).is_some() => misplaced_enum(name),
            _ => fail(
                name.span(),
                format!(
                    "unknown type `{name}`; use a type parameter, f16, bf16, f32, f64, i8 to i64, u8 to u64, or bool"
                ),
            ),
        }
    }

    /// The type of an option, or of a cast.
    pub(super) fn scalar_type(&self, TypeName { name, is_wide }: &TypeName) -> Result<Type> {
        let param = self.graph.signature.type_params.iter().position(|param| *name == param.name);
        match (param, name.to_string().as_str(), is_wide) {
            (Some(param), _, true) => Ok(Type::Wide(param)),
            (Some(_), _, false) => {
                fail(name.span(), format!("`{name}` is only stored; values are computed in `Wide<{name}>`"))
            }
            (None, _, true) => fail(name.span(), format!("`{name}` is not a type parameter; `Wide` takes one")),
            (None, "bool", _) => Ok(Type::Bool),
            (None, "i64", _) => Ok(Type::Int),
            (None, "f32", _) => Ok(Type::F32),
            (None, "f64", _) => Ok(Type::F64),
            _ if self.helpers.enums.find(name, self.layer()).is_some() => misplaced_enum(name),
            _ if !is_type(name) && name.to_string().starts_with(char::is_uppercase) => {
                let remedy = "use bool, i64, f32, f64 or `Wide<T>`, or declare it with `enum`, or `use` its module";
                fail(name.span(), format!("unknown type `{name}`; {remedy}"))
            }
            _ => {
                fail(name.span(), format!("values are not computed in `{name}`; use bool, i64, f32, f64 or `Wide<T>`"))
            }
        }
    }
}
