//! The `kernel!` macro. Use it through `gatherfuse`, which documents it.

mod emit;

use std::path::Path;

use proc_macro::TokenStream;
use quote::quote;

#[proc_macro]
pub fn kernel(tokens: TokenStream) -> TokenStream {
    let mut modules = vec![];
    let mut read_module = |path: &str| {
        let root = std::env::var("CARGO_MANIFEST_DIR").map_err(|_| "a module's path needs cargo".to_owned())?;
        let path = Path::new(&root).join(path);
        let text = std::fs::read_to_string(&path)
            .map_err(|error| format!("{error}; the path starts at Cargo.toml's folder"))?;
        modules.push(path.display().to_string());
        Ok(text)
    };
    let items = match gatherfuse_syntax::check_tokens(tokens.into(), &mut read_module) {
        Ok(source) => {
            let enums = source.enums.iter().map(|item| emit::enumeration(item, &item.visibility));
            enums.chain(source.kernels.iter().map(emit::kernel)).collect()
        }
        Err(error) => error.into_compile_error(),
    };
    // Including a module makes cargo rebuild when it changes.
    quote!(#items #(const _: &str = ::core::include_str!(#modules);)*).into()
}
