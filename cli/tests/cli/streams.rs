//! `-` is standard input or standard output, and never a file's name.

use std::fs::File;
use std::process::Output;

use crate::folder::{Folder, POOL};

const TWICE: &str = "fn twice(x: f32[N, M]) -> f32[N, M] { out[n, m] = 2 * x[n, m]; }";

fn fed(folder: &Folder, words: &str, input: &str) -> Output {
    folder.command(words).stdin(File::open(folder.path(input)).unwrap()).output().unwrap()
}

#[test]
fn standard_output_gets_the_file_s_bytes_and_nothing_else() {
    let folder = Folder::new();
    folder.succeeds(&format!("{POOL} --out y.npy --grad g.npy --grad-out dx.npy"));
    let before = folder.names();
    for (words, input, expected) in [
        ("run roi_align --input - --rois r.npy --output-size 1 --out -", "x.npy", "y.npy"),
        (&format!("{POOL} --out y.npy --grad - --grad-out -"), "g.npy", "dx.npy"),
    ] {
        let output = fed(&folder, words, input);
        assert_eq!((output.status.code(), output.stdout, output.stderr), (Some(0), folder.read(expected), vec![]));
    }
    assert_eq!(folder.names(), before);
}

#[test]
fn a_plan_and_the_kernels_can_come_from_standard_input() {
    let folder = Folder::new();
    let plan = |rois| format!("plan roi_align --input x.npy --rois {rois} --output-size 1");
    assert_eq!(fed(&folder, &plan("-"), "r.npy").stdout, folder.succeeds(&plan("r.npy")).as_bytes());
    folder.write("twice.gf", TWICE);
    assert!(fed(&folder, "run --file - twice --x r.npy --out y.npy", "twice.gf").status.success());
    assert_eq!(folder.load::<f32>("y.npy").1, [0.0, 2.0, 2.0, 4.0, 4.0]);
}

#[test]
fn a_stream_is_named_once() {
    let folder = Folder::new();
    for (words, cause) in [
        ("run box_iou --boxes1 - --boxes2 - --out y.npy", "--boxes1 and --boxes2 name standard input; only one"),
        ("plan box_iou --boxes1 - --boxes2 -", "--boxes1 and --boxes2 name standard input"),
        ("run roi_align_list --inputs - - --rois r.npy --output-size 1 --out y.npy", "--inputs and --inputs name"),
        (&format!("{POOL} --out - --grad g.npy --grad-out -"), "two outputs would be written to standard output"),
        (&format!("{POOL} --out - --grad - --grad-out dx.npy"), "--grad: cannot read standard input: it is empty"),
        ("list --file -", "standard input defines no kernel"),
    ] {
        folder.fails(words, cause);
    }
    folder.write("twice.gf", TWICE);
    let output = fed(&folder, "run --file - twice --x - --out y.npy", "twice.gf");
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(message.contains("--file") && message.contains("--x") && message.contains("only one"), "{message}");
}

#[test]
fn a_closed_standard_output_leaves_no_other_file() {
    let (folder, (reader, writer)) = (Folder::new(), std::io::pipe().unwrap());
    drop(reader);
    let output = folder.command(&format!("{POOL} --out - --grad g.npy --grad-out dx.npy")).stdout(writer).output();
    assert!(output.unwrap().stderr.starts_with(b"error: cannot write to standard output: "));
    assert!(!folder.path("dx.npy").exists());
}
