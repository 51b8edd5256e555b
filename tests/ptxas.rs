//! Every variant of every library kernel, through NVIDIA's assembler, whose path is in `PTXAS`.

use std::process::Command;

use gatherfuse::{DType, Kernel};

const FLOATS: [DType; 4] = [DType::F32, DType::F16, DType::BF16, DType::F64];

fn kernels() -> impl Iterator<Item = &'static Kernel> {
    gatherfuse::ops::all().into_iter().flat_map(|kernel| [Some(kernel), kernel.backward()]).flatten()
}

/// With `is_strict`, a spill or any other use of local memory is an error.
fn assemble(ptx: &str, architecture: &str, is_strict: bool, label: &str) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("module.ptx"), ptx).unwrap();
    let mut command = Command::new(std::env::var_os("PTXAS").expect("PTXAS holds the assembler's path"));
    command.current_dir(&folder).args(["module.ptx", "--gpu-name", architecture, "--warning-as-error"]);
    if is_strict {
        command.args(["--warn-on-spills", "--warn-on-local-memory-usage"]);
    }
    let output = command.output().unwrap();
    assert!(output.status.success(), "{label}, {architecture}: {}", String::from_utf8_lossy(&output.stderr));
}

fn check_library(architecture: &str) {
    for (kernel, dtype) in kernels().flat_map(|kernel| FLOATS.map(|dtype| (kernel, dtype))) {
        let boxes = if dtype == DType::F64 { dtype } else { DType::F32 };
        for (variant, ptx) in kernel.every_ptx(dtype, boxes).iter().enumerate() {
            assemble(ptx, architecture, dtype != DType::F64, &format!("{} {dtype}, variant {variant}", kernel.name()));
        }
    }
}

macro_rules! architectures {
    ($($name:ident)*) => {$(
        #[test]
        #[ignore = "needs ptxas, which scripts/test installs"]
        fn $name() {
            check_library(stringify!($name));
        }
    )*};
}

architectures!(sm_75 sm_80 sm_90 sm_120);

#[test]
#[ignore = "needs ptxas, which scripts/test installs"]
fn every_element_type_of_the_other_inputs() {
    for (kernel, &other) in kernels().flat_map(|kernel| DType::ALL.iter().map(move |other| (kernel, other))) {
        assemble(&kernel.every_ptx(DType::F16, other)[0], "sm_90", true, &format!("{} with {other}", kernel.name()));
    }
}

#[test]
#[ignore = "needs ptxas, which scripts/test installs"]
fn names_and_messages_in_any_script() {
    let source = "fn größe(länge: f32[N]) -> f32[N] { require[ñ](länge[ñ] > 0, \"très\\npetit\"); out[ñ] = länge[ñ]; }";
    assemble(&gatherfuse::compile(source).unwrap()[0].every_ptx(DType::F32, DType::F32)[0], "sm_90", true, "größe");
}

#[test]
fn the_only_atomic_sets_bits_in_shared_memory() {
    let mut atomics = 0;
    for ptx in kernels().flat_map(|kernel| FLOATS.map(|dtype| kernel.every_ptx(dtype, DType::F32))).flatten() {
        for word in ptx.split_whitespace().filter(|word| word.starts_with("atom.") || word.starts_with("red.")) {
            assert_eq!(word, "atom.shared.or.b32");
            atomics += 1;
        }
    }
    assert!(atomics > 0, "the search finds nothing at all");
}
