//! `run` on the library's kernels: values, options and bad arguments.

use crate::folder::{Folder, POOL, npy};

#[test]
fn gives_the_output_and_the_gradient_fused_or_not() {
    let folder = Folder::new();
    for mode in ["", "--threads 3", "--unfused", "--unfused --budget 1MiB"] {
        folder.succeeds(&format!("{POOL} --sampling-ratio -1 --out y.npy --grad g.npy --grad-out dx.npy {mode}"));
        assert_eq!(folder.load("y.npy"), (vec![1, 1, 1, 1], vec![1.5f32]));
        let gradient = [[0f32; 4], [0.0, 1.0, 1.0, 0.0], [0.0, 1.0, 1.0, 0.0], [0.0; 4]].concat();
        assert_eq!(folder.load("dx.npy"), (vec![1, 1, 4, 4], gradient));
    }
}

#[test]
fn options_reach_the_kernel() {
    let folder = Folder::new();
    let pool = |options| {
        folder.succeeds(&format!("run roi_align --input x.npy --rois r.npy --out y.npy {options}"));
        folder.load::<f32>("y.npy").1
    };
    assert_eq!(pool("--output-size 1,2"), [1.25, 1.75]);
    assert_eq!(pool("--output-size 2"), [1.25, 1.75, 1.25, 1.75]);
    assert_eq!(pool("--aligned --output-size 1"), [1.0]);
    assert_eq!(pool("--aligned=false --output-size 1"), [1.5]);
    assert_eq!(pool("--spatial-scale 5e-1 --output-size 1"), [1.0]);
}

#[test]
fn the_gradient_takes_the_type_of_the_output() {
    let folder = Folder::new();
    folder.write("g.npy", npy("<f8", "(1, 1, 1, 1)", 10f64.to_le_bytes()));
    folder.succeeds(&format!("{POOL} --out y.npy --grad g.npy --grad-out dx.npy"));
    assert_eq!(folder.load::<f32>("dx.npy").1[4..8], [0.0, 2.5, 2.5, 0.0]);
}

#[test]
fn a_box_that_is_not_finite_gives_zero() {
    let folder = Folder::new();
    folder.save("r.npy", "(2, 5)", &[0.0, f32::NAN, 1.0, 2.0, 2.0, 0.0, 1.0, 1.0, 2.0, 2.0]);
    folder.succeeds(&format!("{POOL} --out y.npy"));
    assert_eq!(folder.load::<f32>("y.npy").1, [0.0, 1.5]);
}

#[test]
fn bad_data_is_named() {
    let (folder, run) = (Folder::new(), format!("{POOL} --out y.npy"));
    folder.save("r.npy", "(1, 5)", &[3.0, 1.0, 1.0, 2.0, 2.0]);
    folder.fails(&run, "roi_align: row 0 of `rois` has image index 3");
    folder.save("r.npy", "(1, 4)", &[1.0, 1.0, 2.0, 2.0]);
    folder.fails(&run, "roi_align: `rois` has shape [1, 4], but must be [K, 5]\n");
    folder.write("x.npy", npy("|u1", "(1, 1, 1, 1)", [7]));
    folder.fails(&run, "roi_align: `input` holds u8, but must hold f16, bf16, f32 or f64\n");
}

#[test]
fn bad_options_are_named() {
    let (folder, run) = (Folder::new(), "run roi_align --input x.npy --rois r.npy --out y.npy --output-size");
    for (options, cause) in [
        ("1,2,3", "invalid value '1,2,3' for '--output-size <PH,PW>': it has 3 sizes, but takes 2\n"),
        ("-1,2", "invalid value '-1,2' for '--output-size <PH,PW>': `-1` is not a size\n"),
        ("1 --threads 0", "invalid value '0' for '--threads <N>': 0 is not in 1..=1024\n"),
        ("1 --grad g.npy", "the following required arguments were not provided:\n  --grad-out <NPY>...\n"),
        ("1 --budget 1", "the following required arguments were not provided:\n  --unfused\n"),
        ("1 --unfused --budget 10", "unfused, this needs "),
        ("1000000000", "cannot allocate 4000000000000000000 bytes for `out`\n"),
    ] {
        folder.fails(&format!("{run} {options}"), cause);
    }
    folder.fails("run roi_aling", "unrecognized subcommand 'roi_aling'");
}
