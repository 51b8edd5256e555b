//! Every variant of every library kernel, through NVIDIA's assembler, whose path is in `PTXAS`.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::LazyLock;

use gatherfuse::{DType, Kernel};

const FLOATS: [DType; 4] = [DType::F32, DType::F16, DType::BF16, DType::F64];

/// Distinct texts.
type Modules = BTreeMap<String, Module>;

struct Module {
    label: String,
    /// Whether it must do without local memory.
    is_strict: bool,
    is_fused: bool,
    /// Whether it is the variant for many channels, which needs the most registers.
    is_widest: bool,
}

/// Every variant in every float type, with no option fixed. Beside a `Float` type parameter, an `Element` one is wide.
static LIBRARY: LazyLock<Modules> = LazyLock::new(|| {
    let mut modules = Modules::new();
    for (kernel, dtype) in kernels().flat_map(|kernel| FLOATS.map(|dtype| (kernel, dtype))) {
        let other = if dtype != DType::F64 && kernel.to_string().contains(": Float") { DType::F32 } else { dtype };
        let mut variants = kernel.every_ptx(dtype, other).enumerate().peekable();
        while let Some((variant, ptx)) = variants.next() {
            let label = format!("{} {dtype}, variant {variant}", kernel.name());
            let is_fused = variants.peek().is_some();
            modules.entry(ptx).or_insert(Module {
                label,
                is_strict: dtype != DType::F64,
                is_fused,
                is_widest: variant == 0,
            });
        }
    }
    modules
});

fn kernels() -> impl Iterator<Item = &'static Kernel> {
    gatherfuse::ops::all().into_iter().flat_map(|kernel| [Some(kernel), kernel.backward()]).flatten()
}

/// What the assembler objects to. With `is_strict`, that includes a spill or any other use of local memory.
fn objection(ptx: &str, architecture: &str, is_strict: bool) -> Option<String> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("module.ptx"), ptx).unwrap();
    let mut command = Command::new(std::env::var_os("PTXAS").expect("PTXAS holds the assembler's path"));
    command.current_dir(&folder).args(["module.ptx", "--gpu-name", architecture, "--warning-as-error"]);
    if is_strict {
        command.args(["--warn-on-spills", "--warn-on-local-memory-usage"]);
    }
    let output = command.output().unwrap();
    (!output.status.success()).then(|| String::from_utf8_lossy(&output.stderr).into())
}

fn check<'m>(modules: impl Iterator<Item = (&'m String, &'m Module)>, architecture: &str) {
    let mut modules = modules.peekable();
    assert!(modules.peek().is_some());
    let objections = modules.filter_map(|(ptx, Module { label, is_strict, .. })| {
        objection(ptx, architecture, *is_strict).map(|objection| format!("{label}: {objection}"))
    });
    let objections: String = objections.collect();
    assert!(objections.is_empty(), "{objections}");
}

/// Takes texts with their labels, and assembles for one architecture those that are new.
fn check_more(texts: impl Iterator<Item = (String, String)>) {
    let modules: Modules =
        texts.map(|(ptx, label)| (ptx, Module { label, is_strict: true, is_fused: true, is_widest: true })).collect();
    check(modules.iter().filter(|(ptx, _)| !LIBRARY.contains_key(*ptx)), "sm_90");
}

macro_rules! architectures {
    ($($name:ident)*) => {$(
        #[test]
        #[ignore = "needs ptxas, which scripts/test installs"]
        fn $name() {
            check(LIBRARY.iter().filter(|(_, module)| module.is_widest), stringify!($name));
        }
    )*};
}

architectures!(sm_75 sm_80 sm_90 sm_120);

#[test]
#[ignore = "needs ptxas, which scripts/test installs"]
fn the_other_fused_variants() {
    check(LIBRARY.iter().filter(|(_, module)| module.is_fused && !module.is_widest), "sm_90");
}

/// These are only a baseline, so the architecture with the fewest instructions is enough.
#[test]
#[ignore = "needs ptxas, which scripts/test installs"]
fn unfused() {
    check(LIBRARY.iter().filter(|(_, module)| !module.is_fused), "sm_75");
}

#[test]
#[ignore = "needs ptxas, which scripts/test installs"]
fn every_element_type_of_the_other_inputs() {
    let widest = |(kernel, other): (&Kernel, _)| {
        (kernel.every_ptx(DType::F16, other).next().unwrap(), format!("{} with {other}", kernel.name()))
    };
    check_more(kernels().flat_map(|kernel| DType::ALL.iter().map(move |&other| (kernel, other))).map(widest));
}

#[test]
#[ignore = "needs ptxas, which scripts/test installs"]
fn every_setting_of_the_bool_options() {
    check_more(kernels().flat_map(|kernel| {
        kernel.ptx_of_each_setting().enumerate().map(|(bits, ptx)| (ptx, format!("{} with {bits:#b}", kernel.name())))
    }));
}

#[test]
#[ignore = "needs ptxas, which scripts/test installs"]
fn names_and_messages_in_any_script() {
    let source = "fn größe(länge: f32[N]) -> f32[N] { require[ñ](länge[ñ] > 0, \"très\\npetit\"); out[ñ] = länge[ñ]; }";
    let ptx = gatherfuse::compile(source).unwrap()[0].every_ptx(DType::F32, DType::F32).next().unwrap();
    assert_eq!(objection(&ptx, "sm_90", true), None);
}

#[test]
fn the_only_atomics_are_on_integers_in_shared_memory() {
    let words = LIBRARY.keys().flat_map(|ptx| ptx.split_whitespace());
    let mut atomics: Vec<_> = words.filter(|word| word.starts_with("atom.") || word.starts_with("red.")).collect();
    atomics.sort();
    atomics.dedup();
    assert_eq!(atomics, ["atom.shared.add.s32", "atom.shared.or.b32"]);
}
