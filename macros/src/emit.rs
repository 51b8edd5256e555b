//! Writes the Rust items for a checked kernel: its function, its backward, and a module that holds its graph.

use gatherfuse_ir::passes::autodiff::differentiate;
use gatherfuse_ir::{Bound, DType, Element, Graph, Param, ParamKind, SymbolKind, Type, ValueId, ValueKind};
use gatherfuse_syntax::{Enum, Kernel, Layer};
use proc_macro2::{Ident, Literal, Span, TokenStream};
use quote::{ToTokens, format_ident, quote};

pub fn enumeration(Enum { doc, name, variants, .. }: &Enum, visibility: &impl ToTokens) -> TokenStream {
    let or = |doc: &String, otherwise: String| if doc.is_empty() { otherwise } else { doc.clone() };
    let raw = |name: &Ident| Ident::new_raw(&name.to_string(), name.span());
    let docs = variants.iter().map(|(doc, variant)| or(doc, format!("`{name}::{variant}` in a kernel.")));
    let (doc, variants) =
        (or(doc, "The names that an option chooses among.".into()), variants.iter().map(|it| raw(&it.1)));
    let name = raw(name);
    quote! {
        #[doc = #doc]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[allow(dead_code, non_camel_case_types)]
        #visibility enum #name { #(#[doc = #docs] #variants),* }
    }
}

pub fn kernel(Kernel { visibility, name, graph, enums }: &Kernel) -> TokenStream {
    let (text, span) = (name.to_string(), name.span());
    let name = &Ident::new_raw(&text, span);
    // Several invocations may use one module, so its enums are written in the kernel's own.
    let own_enums = enums.iter().filter(|(layer, _)| *layer == Layer::Modules);
    let own_enums = own_enums.map(|(_, item)| enumeration(item, &quote!(pub)));
    let path = |(layer, item): &(Layer, Enum)| match (layer, ident(&item.name.to_string())) {
        (Layer::Source, item) => quote!(#item),
        (Layer::Modules, item) => quote!(#name::#item),
        (Layer::Standard | Layer::Prelude, item) => quote!(::gatherfuse::#item),
    };
    let enums = &Vec::from_iter(enums.iter().map(path));
    let forward = function(graph, enums, name, true, quote!(#name::kernel()));
    let backward = (!graph.signature.differentiable.is_empty()).then(|| {
        let graph = differentiate(graph, &graph.signature.differentiable).expect("the checker took this gradient");
        let kernel = quote!(#name::kernel().backward().expect("the kernel has a gradient"));
        function(&graph, enums, &Ident::new(&format!("{text}_backward"), span), false, kernel)
    });
    let functions = [Some(forward), backward].into_iter().flatten().map(|(doc, item)| {
        // The kernel's author chose the parameters, and may need only one direction.
        quote! {
            #[doc = #doc]
            #[allow(clippy::too_many_arguments, clippy::type_complexity, dead_code, non_camel_case_types, non_snake_case)]
            #visibility #item
        }
    });
    let (encoded, module_doc) = (Literal::byte_string(&graph.encode()), format!("The kernel behind [`{text}()`]."));
    quote! {
        #(#functions)*

        #[doc = #module_doc]
        #[allow(clippy::module_inception, non_snake_case, unreachable_pub)]
        #visibility mod #name {
            #(#own_enums)*

            /// The kernel itself: for its signature, its dumps, and calls whose types are known only at run time.
            pub fn kernel() -> &'static ::gatherfuse::Kernel {
                static KERNEL: ::std::sync::OnceLock<::gatherfuse::Kernel> = ::std::sync::OnceLock::new();
                KERNEL.get_or_init(|| ::gatherfuse::__private::decode(#encoded))
            }
        }
    }
}

/// Raw, since a name may be a keyword in the user's edition.
fn ident(name: &str) -> Ident {
    Ident::new_raw(name, Span::call_site())
}

/// The documentation and the item. Unless `takes_all_data`, a tensor that is never read is passed as its shape.
///
/// `enums` has the path of each enum of the signature.
fn function(
    graph: &Graph,
    enums: &[TokenStream],
    name: &Ident,
    takes_all_data: bool,
    kernel: TokenStream,
) -> (String, TokenStream) {
    let live = graph.live();
    let is_shape = |param: &Param| matches!(param.kind, ParamKind::Tensor(id) if graph[id].kind != ValueKind::Numbers && !takes_all_data && !live.contains(&id));
    let params = &graph.signature.params;
    let (declarations, args): (Vec<_>, Vec<_>) =
        params.iter().map(|param| parameter(graph, enums, param, is_shape(param))).unzip();
    let generics = graph.signature.type_params.iter().map(|param| match (ident(&param.name), param.bound) {
        (name, Bound::Float) => quote!(#name: ::gatherfuse::Float),
        (name, Bound::Element) => quote!(#name: ::gatherfuse::Element),
    });
    let arrays = graph.signature.outputs.iter().map(|&output| array(graph, output));
    let outputs = if arrays.len() == 1 { quote!(#(#arrays)*) } else { quote!((#(#arrays),*)) };
    let item = quote! {
        fn #name<'a, #(#generics),*>(#(#declarations),*) -> ::gatherfuse::Call<'a, #outputs> {
            ::gatherfuse::__private::typed(#kernel.call([#(#args),*]))
        }
    };

    let mut doc = format!("{}\n\n# Parameters\n\n", graph.signature.doc);
    for param in params {
        let note = if is_shape(param) { "Only its shape is needed." } else { &param.doc.replace('\n', " ") };
        doc += &format!("- `{}: {}` {note}\n", param.name, graph.show_param(&param.kind));
    }
    doc += "\n# Returns\n\nA [`Call`](::gatherfuse::Call), which does nothing until it is run, and then gives:\n\n";
    doc.extend(
        graph.signature.outputs.iter().map(|&id| format!("- `{}: {}`\n", graph[id].name, graph.show_tensor(id))),
    );
    (doc, item)
}

/// The declaration of a parameter, and its conversion to an argument.
fn parameter(graph: &Graph, enums: &[TokenStream], param: &Param, is_shape: bool) -> (TokenStream, TokenStream) {
    let name = ident(&param.name);
    let (ty, arg) = match &param.kind {
        ParamKind::Tensor(id) if graph[*id].kind == ValueKind::Numbers => {
            let (ty, arg) = option(graph[*id].element.computed(), &ident("number"));
            (quote!(&[#ty]), quote!(::gatherfuse::Arg::List(#name.iter().map(|&number| #arg).collect())))
        }
        ParamKind::Tensor(id) if graph[*id].kind == ValueKind::List => {
            let (ty, arg) = tensor(graph, *id, is_shape, &ident("tensor"));
            let tensors = quote!(::core::iter::IntoIterator::into_iter(#name));
            (
                quote!(impl ::core::iter::IntoIterator<Item = #ty>),
                quote!(::gatherfuse::Arg::List(#tensors.map(|tensor| #arg).collect())),
            )
        }
        ParamKind::Tensor(id) => tensor(graph, *id, is_shape, &name),
        ParamKind::Size(_) => (quote!(usize), quote!(::gatherfuse::Arg::Sizes(::std::vec![#name]))),
        ParamKind::Sizes(sizes) => {
            let count = sizes.len();
            (quote!([usize; #count]), quote!(::gatherfuse::Arg::Sizes(#name.to_vec())))
        }
        ParamKind::Scalar { symbol, .. } if let SymbolKind::Choice(place) = graph.signature.symbols[*symbol].kind => {
            let (ty, names) = (&enums[place], &graph.signature.enums[place]);
            let (variants, choices) = (names.variants.iter().map(|variant| ident(variant)), &names.choices);
            let choice = quote!(match #name { #(#ty::#variants => #choices),* });
            (ty.clone(), quote!(::gatherfuse::Arg::Choice(::core::convert::From::from(#choice))))
        }
        ParamKind::Scalar { symbol, .. } => option(graph.signature.symbols[*symbol].ty(), &name),
    };
    (quote!(#name: #ty), quote!(#arg))
}

/// The Rust type of one tensor of `id`, and the `Arg` that `name` of that type gives.
fn tensor(graph: &Graph, id: ValueId, is_shape: bool, name: &Ident) -> (TokenStream, TokenStream) {
    let (element, rank) = (element(graph, id), rank(graph, id));
    if is_shape {
        (
            rank.map_or(quote!(&[usize]), |rank| quote!([usize; #rank])),
            quote!(::gatherfuse::Arg::Shape(<#element as ::gatherfuse::Element>::DTYPE, #name.to_vec())),
        )
    } else {
        let view = quote!(::gatherfuse::View<'a, #element>);
        (
            quote!(impl ::core::convert::Into<#view>),
            quote!(::core::convert::From::from(::core::convert::Into::<#view>::into(#name))),
        )
    }
}

/// As [`tensor`], for an option.
fn option(ty: Type, name: &Ident) -> (TokenStream, TokenStream) {
    match ty {
        Type::Bool => (quote!(bool), quote!(::gatherfuse::Arg::Bool(#name))),
        Type::Int => (quote!(i64), quote!(::gatherfuse::Arg::Int(#name))),
        Type::F32 => (quote!(f32), quote!(::gatherfuse::Arg::Float(::core::convert::From::from(#name)))),
        Type::F64 | Type::Wide(_) => (quote!(f64), quote!(::gatherfuse::Arg::Float(#name))),
    }
}

/// Of each tensor, if `id` is a list. With batch axes, only a call knows it.
fn rank(graph: &Graph, id: ValueId) -> Option<usize> {
    graph.batch_dim(id).is_none().then(|| graph[id].shape.len() - usize::from(graph[id].kind == ValueKind::List))
}

fn element(graph: &Graph, id: ValueId) -> TokenStream {
    let param = |param: usize| ident(&graph.signature.type_params[param].name);
    match graph[id].element {
        Element::Param(position) => param(position).into_token_stream(),
        Element::Fixed(dtype @ (DType::F16 | DType::BF16)) => {
            let name = ident(dtype.name());
            quote!(::gatherfuse::#name)
        }
        Element::Fixed(dtype) => ident(dtype.name()).into_token_stream(),
        Element::Computed(Type::Wide(position)) => {
            let name = param(position);
            quote!(<#name as ::gatherfuse::Element>::Wide)
        }
        Element::Computed(_) => unreachable!("a signature names every other type"),
    }
}

fn array(graph: &Graph, id: ValueId) -> TokenStream {
    /// The greatest rank that ndarray has a type for.
    const MAX_FIXED_RANK: usize = 6;
    let (element, rank) = (element(graph, id), rank(graph, id));
    let array = rank
        .filter(|&rank| rank <= MAX_FIXED_RANK)
        .map_or(format_ident!("ArrayD"), |rank| format_ident!("Array{rank}"));
    let array = quote!(::gatherfuse::ndarray::#array<#element>);
    if graph[id].kind == ValueKind::List { quote!(::std::vec::Vec<#array>) } else { array }
}
