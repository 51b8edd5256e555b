//! Makes a module of each file in `src/ops`, and lists their kernels for `ops::all`.

use std::error::Error;
use std::path::Path;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=src/ops");
    let folder = Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("src/ops");
    let (mut items, mut kernels) = (vec![], vec![]);
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        let module = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".rs"));
        let Some(module) = module.filter(|&module| module != "mod" && !module.starts_with('.')) else { continue };
        let module = module.replace('-', "_");
        items.push(format!("#[path = {path:?}]\nmod {module}_ops;\npub use {module}_ops::*;\n"));
        for line in fs::read_to_string(&path)?.lines().filter(|line| !line.trim_start().starts_with("//")) {
            let name = line.split_once("pub fn ").and_then(|(_, rest)| rest.split(['<', '(']).next());
            kernels.extend(name.map(|name| format!("{name}::kernel")));
        }
    }
    items.sort();
    kernels.sort_by(|a, b| a.split(':').next().cmp(&b.split(':').next()));
    items.push(format!("const KERNELS: &[fn() -> &'static Kernel] = &[{}];\n", kernels.join(", ")));
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("ops.rs"), items.concat())?)
}
