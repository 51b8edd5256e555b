//! Lists of tensors and of numbers, in `run` and `plan`.

use crate::folder::{Folder, npy};
use crate::inspect::counts;

const POOL: &str = "run roi_align_list --rois r.npy --output-size 1 --out y.npy";
const RESIZE: &str = "run resize_pad --images wide.npy tall.npy --canvas 2 --out batch.npy mask.npy";

fn with_maps() -> Folder {
    let folder = Folder::new();
    folder.save("wide.npy", "(1, 1, 2)", &[10.0, 30.0]);
    folder.save("tall.npy", "(1, 2, 1)", &[50.0, 70.0]);
    folder.save("r.npy", "(1, 5)", &[1.0, 0.0, 0.0, 1.0, 1.0]);
    folder
}

#[test]
fn each_tensor_has_a_file_and_gets_a_gradient() {
    let folder = with_maps();
    for files in
        ["--inputs wide.npy tall.npy --grad-out a b", "--inputs wide.npy --grad-out a --inputs tall.npy --grad-out b"]
    {
        folder.succeeds(&format!("{POOL} --grad g.npy {files}"));
        assert_eq!(folder.load::<f32>("y.npy").1, [60.0]);
        assert_eq!(
            ["a", "b"].map(|name| folder.load(name)),
            [(vec![1, 1, 2], vec![0f32; 2]), (vec![1, 2, 1], vec![2.0; 2])]
        );
    }
}

#[test]
fn a_derivative_runs_by_its_name() {
    let folder = with_maps();
    let rest = "--inputs wide.npy tall.npy --rois r.npy --output-size 1";
    folder.save("g.npy", "(1, 1, 1, 1)", &[4.0]);
    folder.succeeds(&format!("run roi_align_list_backward --grad g.npy {rest} --out a b"));
    assert_eq!(folder.load::<f32>("b").1, [2.0; 2]);
    folder.succeeds(&format!("run roi_align_list_tangent --tangent-inputs a b {rest} --out y"));
    assert_eq!(folder.load::<f32>("y").1, [2.0]);
    folder
        .succeeds(&format!("run roi_align_list_backward_backward --grad-grad-inputs a b --grad g.npy {rest} --out z"));
    assert_eq!(folder.load::<f32>("z").1, [2.0]);
    assert!(folder.succeeds("dump box_iou_tangent_backward").contains("grad_tangent_boxes1"));
    assert!(folder.succeeds(&format!("plan roi_align_list_backward --grad g.npy {rest}")).contains("16 bytes"));
}

#[test]
fn numbers_are_separated_by_commas_and_may_be_negative() {
    let folder = with_maps();
    folder.succeeds(&format!("{RESIZE} --heights 1,2 --widths 2,1 --mean -10 --std 2e1"));
    assert_eq!(folder.load::<f32>("batch.npy").1, [1.0, 2.0, 0.0, 0.0, 3.0, 0.0, 4.0, 0.0]);
    assert_eq!(folder.load::<bool>("mask.npy").1, [false, false, true, true, false, true, false, true]);
    folder.save("b.npy", "(1, 4)", &[0.0, 0.0, 1.0, 1.0]);
    folder.succeeds("run label_boxes --gt b.npy --anchors b.npy --thresholds= --band-labels -3 --out matches labels");
    assert_eq!(folder.load::<i32>("labels").1, [-3]);
}

#[test]
fn a_bad_list_is_named() {
    let folder = with_maps();
    folder.write("bytes.npy", npy("|u1", "(1, 1, 1)", [7]));
    for (words, cause) in [
        ("--inputs", "a value is required for '--inputs <NPY>...'"),
        ("--inputs wide.npy missing.npy", "--inputs: cannot read missing.npy: "),
        (
            "--inputs wide.npy x.npy",
            "roi_align_list: `inputs` at 1 has shape [1, 1, 4, 4], but must be [C, H[N], W[N]]\n",
        ),
        (
            "--inputs wide.npy tall.npy --grad g.npy --grad-out a",
            "give --grad-out one file for each of: grad_inputs[0], grad_inputs[1] (expected 2, found 1)\n",
        ),
        ("--inputs wide.npy tall.npy --grad g.npy --grad-out a a", "two outputs would be written to a; "),
    ] {
        folder.fails(&format!("{POOL} {words}"), cause);
    }
    for (heights, cause) in [
        ("1,2.5", "invalid value '1,2.5' for '--heights <INT,..>': `2.5` is not an integer\n"),
        ("1", "resize_pad: `heights` has length 1, but must have length B, where `images` makes B = 2\n"),
        ("1,3", "resize_pad: image 1 is to be 3 x 1, which is empty or does not fit 2 x 2\n"),
    ] {
        folder.fails(&format!("{RESIZE} --heights {heights} --widths 2,1 --mean 0 --std 1"), cause);
    }
    let one = "run resize_pad --images bytes.npy --heights 1 --widths 1 --mean 0 --std 1 --canvas 1 --out batch mask";
    folder.fails(
        &format!("{one} --grad g.npy --grad-out a"),
        "resize_pad_backward: `images` at 0 holds u8, but must hold f16, bf16, f32 or f64\n",
    );
}

#[test]
fn plan_takes_shapes_and_files_in_one_list() {
    let plan = with_maps().succeeds("plan roi_align_list --inputs 1,90,7 tall.npy --rois 8,5 --output-size 2");
    assert_eq!([counts(&plan)[0], counts(&plan)[2]], [8 * 2 * 2 * 4, (90 * 7 + 2) * 4]);
}

#[test]
fn plan_has_no_backward_for_bytes() {
    let (folder, plan) =
        (Folder::new(), "plan resize_pad --heights 4 --widths 5 --mean 0 --std 1 --canvas 10 --images");
    for (images, directions) in [("1,2,3", 2), ("u8:1,2,3", 1), ("1,2,3 --dtype u8", 1)] {
        let counts = counts(&folder.succeeds(&format!("{plan} {images}")));
        assert_eq!((counts[0], counts.len()), (100 * (4 + 1), 3 * directions), "{images}");
    }
    folder.fails(
        &format!("{plan} u7:1,2,3"),
        "invalid value 'u7:1,2,3' for '--images <SHAPE|NPY>...': `u7:1` is not a size",
    );
}
