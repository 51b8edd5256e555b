//! Writes the Rust items for a checked kernel: its function, its backward, and a module that holds its graph.

use gatherfuse_ir::passes::autodiff::differentiate;
use gatherfuse_ir::{Bound, DType, Element, Graph, Param, ParamKind, Type, ValueId};
use gatherfuse_syntax::Kernel;
use proc_macro2::{Ident, Literal, Span, TokenStream};
use quote::{format_ident, quote};

pub fn kernel(Kernel { visibility, name, graph }: &Kernel) -> TokenStream {
    let (text, span) = (name.to_string(), name.span());
    let name = &Ident::new_raw(&text, span);
    let forward = function(graph, name, true, quote!(#name::kernel()));
    let backward = (!graph.signature.differentiable.is_empty()).then(|| {
        let graph = differentiate(graph, &graph.signature.differentiable).expect("the checker took this gradient");
        let kernel = quote!(#name::kernel().backward().expect("the kernel has a gradient"));
        function(&graph, &Ident::new(&format!("{text}_backward"), span), false, kernel)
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
fn function(graph: &Graph, name: &Ident, takes_all_data: bool, kernel: TokenStream) -> (String, TokenStream) {
    let live = graph.live();
    let is_shape =
        |param: &Param| matches!(param.kind, ParamKind::Tensor(id) if !takes_all_data && !live.contains(&id));
    let params = &graph.signature.params;
    let (declarations, args): (Vec<_>, Vec<_>) =
        params.iter().map(|param| parameter(graph, param, is_shape(param))).unzip();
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
fn parameter(graph: &Graph, param: &Param, is_shape: bool) -> (TokenStream, TokenStream) {
    let name = ident(&param.name);
    let (ty, arg) = match &param.kind {
        ParamKind::Tensor(id) if is_shape => {
            let (element, rank) = (element(graph, *id), graph[*id].shape.len());
            (quote!([usize; #rank]), quote!(Shape(<#element as ::gatherfuse::Element>::DTYPE, #name.to_vec())))
        }
        ParamKind::Tensor(id) => {
            let element = element(graph, *id);
            let arg = quote!(::core::convert::From::from(::core::convert::Into::into(#name)));
            return (quote!(#name: impl ::core::convert::Into<::gatherfuse::View<'a, #element>>), arg);
        }
        ParamKind::Size(_) => (quote!(usize), quote!(Sizes(::std::vec![#name]))),
        ParamKind::Sizes(sizes) => {
            let count = sizes.len();
            (quote!([usize; #count]), quote!(Sizes(#name.to_vec())))
        }
        ParamKind::Scalar { symbol, .. } => match graph.signature.symbols[*symbol].ty() {
            Type::Bool => (quote!(bool), quote!(Bool(#name))),
            Type::Int => (quote!(i64), quote!(Int(#name))),
            Type::F32 => (quote!(f32), quote!(Float(::core::convert::From::from(#name)))),
            Type::F64 | Type::Wide(_) => (quote!(f64), quote!(Float(#name))),
        },
    };
    (quote!(#name: #ty), quote!(::gatherfuse::Arg::#arg))
}

fn element(graph: &Graph, id: ValueId) -> TokenStream {
    let name = match graph[id].element {
        Element::Param(param) => ident(&graph.signature.type_params[param].name),
        Element::Fixed(dtype) => ident(dtype.name()),
        Element::Computed(_) => unreachable!("only intermediates are stored as computed"),
    };
    let is_half = matches!(graph[id].element, Element::Fixed(DType::F16 | DType::BF16));
    if is_half { quote!(::gatherfuse::#name) } else { quote!(#name) }
}

fn array(graph: &Graph, id: ValueId) -> TokenStream {
    /// The greatest rank that ndarray has a type for.
    const MAX_FIXED_RANK: usize = 6;
    let (element, rank) = (element(graph, id), graph[id].shape.len());
    let array = if rank <= MAX_FIXED_RANK { format_ident!("Array{rank}") } else { format_ident!("ArrayD") };
    quote!(::gatherfuse::ndarray::#array<#element>)
}
