//! `list`, `--help`, `dump` and `plan`.

use gatherfuse::ops::roi_align;
use gatherfuse::{Arg, DType, Emit};

use crate::folder::Folder;

#[test]
fn list_gives_signatures_and_gradients() {
    let folder = Folder::new();
    assert!(folder.succeeds("list").contains(&format!("    {}\n    backward: grad_input\n", roi_align::kernel())));
    let listed = folder.succeeds("list --file kernels.gf");
    assert_eq!(
        Vec::from_iter(listed.lines().filter(|line| line.starts_with(char::is_alphabetic))),
        ["both", "pairs", "take", "clash", "total"]
    );
    assert!(listed.starts_with("both\n    The product and the difference.\n"));
}

#[test]
fn help_shows_docs_and_defaults() {
    let help = Folder::new().succeeds("run roi_align --help").split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(help.contains("--output-size <PH,PW> The bins down and across a box."), "{help}");
    assert!(help.contains("--spatial-scale <FLOAT> From the boxes' coordinates to the feature maps'. [default: 1.0]"));
}

#[test]
fn help_is_wrapped_for_the_terminal_and_not_as_the_source_was() {
    let help = Folder::new().succeeds("run roi_align --help");
    assert!(
        roi_align::kernel().doc().contains("is not in\nthe batch") && help.contains("is not in the batch"),
        "{help}"
    );
}

#[test]
fn dump_prints_the_stage_direction_and_type_asked_for() {
    let (folder, kernel) = (Folder::new(), roi_align::kernel());
    let emits = [Emit::Graph, Emit::Fusion, Emit::Loops, Emit::Clif, Emit::Asm, Emit::Dot];
    for (name, emit) in ["graph", "fusion", "loops", "clif", "asm", "dot"].into_iter().zip(emits) {
        let text = folder.succeeds(&format!("dump roi_align --emit {name}"));
        assert_eq!(text.trim_end(), kernel.dump(emit, DType::F32).unwrap().trim_end());
    }
    let text = folder.succeeds("dump roi_align --backward --emit loops --dtype f64");
    assert_eq!(text.trim_end(), kernel.backward().unwrap().dump(Emit::Loops, DType::F64).unwrap().trim_end());
    folder.fails("dump --file kernels.gf take --backward", "`take` has no backward");
}

#[test]
fn a_closed_pipe_is_no_error() {
    let (folder, (reader, writer)) = (Folder::new(), std::io::pipe().unwrap());
    drop(reader);
    let output = folder.command("dump roi_align").stdout(writer).output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), vec![]));
}

/// The byte counts of a plan, in order.
pub fn counts(plan: &str) -> Vec<usize> {
    plan.split_whitespace().filter_map(|word| word.parse().ok()).collect()
}

#[test]
fn plan_gives_the_bytes_of_both_directions() {
    let (folder, plan) =
        (Folder::new(), "plan roi_align --input 2,256,100,168 --rois 1024,5 --output-size 7,7 --threads 2");
    let shapes = [vec![2, 256, 100, 168], vec![1024, 5]].map(|shape| Arg::Shape(DType::F64, shape));
    let options = [Arg::Sizes(vec![7, 7]), Arg::Float(1.0), Arg::Int(2), Arg::Bool(false)];
    let fused = roi_align::kernel().call(shapes.into_iter().chain(options)).threads(2).plan().unwrap();

    let fixed = counts(&folder.succeeds(&format!("{plan} --sampling-ratio 2 --dtype f64")));
    assert_eq!([fixed[0], fixed[1], fixed[3]], [1024 * 256 * 49 * 8, fused.workspace_bytes, 2 * 256 * 100 * 168 * 8]);
    assert!(fixed[2] > 4 * fixed[0] && fixed[5] > 4 * fixed[0], "unfused stores four samples a bin: {fixed:?}");
    assert_eq!(folder.succeeds(plan).matches("  unfused workspace  depends on the data: ").count(), 2);
}

#[test]
fn plan_measures_the_data_of_files() {
    let counts = counts(&Folder::new().succeeds("plan roi_align --input x.npy --rois r.npy --output-size 3"));
    assert_eq!([counts[0], counts[3]], [9 * 4, 16 * 4]);
    assert!(counts[2] > 0 && counts[5] > 0);
}

#[test]
fn plan_follows_computed_shapes_and_several_outputs() {
    let folder = Folder::new();
    let pairs = counts(&folder.succeeds("plan --file kernels.gf pairs --x 11 --limit 9 --dtype bf16"));
    assert_eq!([pairs[0], pairs[3]], [10, 22]);
    let both = counts(&folder.succeeds("plan --file kernels.gf both --a 3 --b 3"));
    assert_eq!([both[0], both[3]], [24, 24]);
    folder.fails(
        "plan --file kernels.gf both --a 3 --b 4",
        "both: `b` has shape [4], but must be [N], where `a` makes N = 3\n",
    );
}
