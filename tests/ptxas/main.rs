//! Every variant of every library kernel, through NVIDIA's assembler, whose path is in `PTXAS`.

mod entries;
mod sass;

use std::collections::BTreeSet;
use std::sync::LazyLock;

use entries::{Entries, assemble};
use gatherfuse::{DType, Emit, Kernel};
use gatherfuse_runtime::testing::{every_ptx, ptx_of_each_setting};

const FLOATS: [DType; 4] = [DType::F32, DType::F16, DType::BF16, DType::F64];

#[derive(Default)]
struct Library {
    /// Of the variants for many channels, which need the most registers.
    widest: Entries,
    narrower: Entries,
    unfused: Entries,
    /// The widest variants in the float types that the others leave out.
    other_floats: Entries,
}

/// Every variant in `f32`, and the widest in every float type, with no option fixed. The types differ only in loads, stores
/// and conversions, so one op has every variant in all. Beside a `Float` type parameter, an `Element` one is wide.
static LIBRARY: LazyLock<Library> = LazyLock::new(|| {
    let mut library = Library::default();
    for (kernel, dtype) in kernels().flat_map(|kernel| FLOATS.map(|dtype| (kernel, dtype))) {
        let other = if dtype != DType::F64 && kernel.to_string().contains(": Float") { DType::F32 } else { dtype };
        let is_whole = dtype == DType::F32 || ["roi_align", "roi_align_backward"].contains(&kernel.name());
        let variants = Vec::from_iter(every_ptx(kernel, dtype, other).take(if is_whole { usize::MAX } else { 1 }));
        for (variant, ptx) in variants.iter().enumerate() {
            let entries = match variant {
                _ if !is_whole => &mut library.other_floats,
                0 => &mut library.widest,
                _ if variant + 1 < variants.len() => &mut library.narrower,
                _ => &mut library.unfused,
            };
            entries.add(ptx, &format!("{} {dtype}, variant {variant}", kernel.name()), dtype != DType::F64);
        }
    }
    let Library { widest, narrower, unfused, other_floats } = library;
    let [narrower, unfused, other_floats] = [narrower, unfused, other_floats].map(|entries| entries.without(&widest));
    Library { widest, narrower, unfused, other_floats }
});

fn kernels() -> impl Iterator<Item = &'static Kernel> {
    gatherfuse::ops::all().into_iter().flat_map(|kernel| [Some(kernel), kernel.backward()]).flatten()
}

/// Takes modules with their labels, and assembles for one architecture the entries that are new.
fn check_more(modules: impl Iterator<Item = (String, String)>) {
    let mut entries = Entries::default();
    modules.for_each(|(ptx, label)| entries.add(&ptx, &label, true));
    entries.without(&LIBRARY.widest).without(&LIBRARY.other_floats).check("sm_90");
}

macro_rules! architectures {
    ($($name:ident)*) => {$(
        #[test]
        #[ignore = "needs ptxas, which scripts/test installs"]
        fn $name() {
            LIBRARY.widest.check(stringify!($name));
        }
    )*};
}

architectures!(sm_75 sm_80 sm_90 sm_120);

#[test]
#[ignore = "needs ptxas, which scripts/test installs"]
fn the_other_fused_variants() {
    LIBRARY.narrower.check("sm_90");
}

#[test]
#[ignore = "needs ptxas, which scripts/test installs"]
fn the_other_float_types() {
    LIBRARY.other_floats.check("sm_90");
}

/// These are only a baseline, so the architecture with the fewest instructions is enough.
#[test]
#[ignore = "needs ptxas, which scripts/test installs"]
fn unfused() {
    LIBRARY.unfused.check("sm_75");
}

#[test]
#[ignore = "needs ptxas, which scripts/test installs"]
fn every_element_type_of_the_other_inputs() {
    let widest = |(kernel, other): (&Kernel, _)| {
        (every_ptx(kernel, DType::F16, other).next().unwrap(), format!("{} with {other}", kernel.name()))
    };
    let others = [DType::BF16, DType::F32, DType::F64, DType::U8, DType::I64, DType::Bool];
    check_more(kernels().flat_map(|kernel| others.map(|other| (kernel, other))).map(widest));
}

#[test]
#[ignore = "needs ptxas, which scripts/test installs"]
fn a_load_and_a_store_of_every_element_type() {
    for dtype in DType::ALL {
        let source = format!("fn shift(x: {dtype}[N]) -> {dtype}[N] {{ out[i] = x[i + 1]; }}");
        let ptx = every_ptx(&gatherfuse::compile(&source).unwrap()[0], DType::F32, DType::F32).next().unwrap();
        assert_eq!(assemble(&ptx, "sm_75", true).err(), None);
    }
}

#[test]
#[ignore = "needs ptxas, which scripts/test installs"]
fn every_setting_of_the_bool_options() {
    check_more(kernels().flat_map(|kernel| {
        ptx_of_each_setting(kernel).enumerate().map(|(bits, ptx)| (ptx, format!("{} with {bits:#b}", kernel.name())))
    }));
}

#[test]
#[ignore = "needs ptxas, which scripts/test installs"]
fn a_launch_that_spills_arguments() {
    let params = Vec::from_iter((0..150).map(|n| format!("x{n}: f32[A, B, C]"))).join(", ");
    let terms = |row| Vec::from_iter((0..15).map(|n| format!("x{}[a, b, c]", 15 * row + n))).join(" + ");
    let total = Vec::from_iter((0..10).map(|row| format!("({})", terms(row)))).join(" + ");
    let kernels = gatherfuse::compile(&format!("fn total({params}) -> f32[A, B, C] {{ out[a, b, c] = {total}; }}"));
    let ptx = kernels.unwrap()[0].dump(Emit::Ptx, DType::F32).unwrap();
    assert!(ptx.contains("arguments[4096]"));
    assemble(&ptx, "sm_90", false).unwrap();
}

#[test]
#[ignore = "needs ptxas, which scripts/test installs"]
fn names_and_messages_in_any_script() {
    let source = "fn größe(länge: f32[N]) -> f32[N] { require[ñ](länge[ñ] > 0, \"très\\npetit\"); out[ñ] = länge[ñ]; }";
    let ptx = every_ptx(&gatherfuse::compile(source).unwrap()[0], DType::F32, DType::F32).next().unwrap();
    assert_eq!(assemble(&ptx, "sm_90", true).err(), None);
}

/// A tile finds a thread's tap among those of a box, whose number data sets.
#[test]
fn no_fused_launch_but_a_tile_s_divides_integers() {
    for (text, entry) in
        [&LIBRARY.widest, &LIBRARY.narrower, &LIBRARY.other_floats].into_iter().flat_map(|it| &it.distinct)
    {
        let divisions = text.split_whitespace().filter(|word| word.starts_with("div.s") || word.starts_with("rem.s"));
        assert!(divisions.count() == 0 || entry.label.contains("_tiles of"), "{}", entry.label);
    }
}

/// That is made once for each box.
#[test]
fn in_f32_only_the_choice_of_a_level_takes_f64() {
    let entries = LIBRARY.widest.distinct.iter().chain(&LIBRARY.narrower.distinct);
    let found = entries.filter(|(text, entry)| entry.label.contains(" f32,") && text.contains(".f64"));
    let names = found.map(|(_, entry)| {
        entry.label.split(['_', ' ']).nth(1).unwrap().to_owned() + entry.label.split(" of").nth(1).unwrap()
    });
    let names = BTreeSet::from_iter(names.map(|name| name.split(" f32").next().unwrap().to_owned()));
    assert_eq!(Vec::from_iter(names), ["level multi_scale_roi_align", "preflight multi_scale_roi_align"]);
}

#[test]
fn the_only_atomics_are_on_integers_in_shared_memory() {
    let texts = [&LIBRARY.widest, &LIBRARY.narrower, &LIBRARY.unfused].into_iter().flat_map(|all| all.distinct.keys());
    let words = texts.flat_map(|ptx| ptx.split_whitespace());
    let mut atomics: Vec<_> = words.filter(|word| word.starts_with("atom.") || word.starts_with("red.")).collect();
    atomics.sort();
    atomics.dedup();
    assert_eq!(atomics, ["atom.shared.add.s32", "atom.shared.or.b32"]);
}
