//! The ops of the library from the command line.

use gatherfuse::ops;

use crate::folder::{Folder, npy};

const POOLED: &str = "--input x.npy --rois r.npy --output-size 1 --out 0 --grad g.npy --grad-out 1";
const PAIRS: &str = "--boxes1 b.npy --boxes2 b.npy --out 0 --grad g.npy --grad-out 1 2";
const BATCHES: &str = "--boxes1 bb.npy --boxes2 bb.npy --out 0 --grad g.npy --grad-out 1 2";
const RESIZED: &str = "--input x.npy --size 3,5 --out 0 --grad g.npy --grad-out 1";

/// Each op's options, and the shape of the gradient that they take. Results go to files named by numbers.
const CALLS: &[(&str, &str, &[usize])] = &[
    ("roi_align", POOLED, &[1; 4]),
    (
        "roi_align_list",
        "--inputs m.npy m.npy --rois r.npy --output-size 1 --out 0 --grad g.npy --grad-out 1 2",
        &[1; 4],
    ),
    (
        "multi_scale_roi_align",
        "--levels x.npy x.npy --scales 1,.5 --rois r.npy --output-size 1 --out 0 --grad g.npy --grad-out 1 2",
        &[1; 4],
    ),
    (
        "multi_scale_roi_align_assigned",
        "--levels x.npy x.npy --assigned i.npy --scales 1,.3 --rois r.npy --output-size 1 \
         --out 0 --grad g.npy --grad-out 1 2",
        &[1; 4],
    ),
    ("mask_targets", "--masks x.npy --boxes b.npy --matched i.npy --output-size 2 --out 0", &[]),
    ("box_iou", PAIRS, &[1; 2]),
    ("generalized_box_iou", PAIRS, &[1; 2]),
    ("distance_box_iou", PAIRS, &[1; 2]),
    ("complete_box_iou", PAIRS, &[1; 2]),
    ("batched_box_iou", BATCHES, &[1; 3]),
    ("batched_generalized_box_iou", BATCHES, &[1; 3]),
    ("batched_distance_box_iou", BATCHES, &[1; 3]),
    ("batched_complete_box_iou", BATCHES, &[1; 3]),
    ("match_boxes", "--gt b.npy --anchors b.npy --high .7 --low .3 --allow-low-quality-matches --out 0", &[]),
    ("label_boxes", "--gt b.npy --anchors b.npy --thresholds .3,.7 --band-labels 0,-1,1 --out 0 1", &[]),
    ("paste_masks", "--masks x.npy --boxes b.npy --img-shape 3,5 --out 0 --grad g.npy --grad-out 1", &[1, 1, 3, 5]),
    ("paste_binary_masks", "--masks x.npy --boxes b.npy --img-shape 3,5 --threshold .25 --out 0", &[]),
    ("paste_aligned_masks", "--masks m.npy --boxes b.npy --image-shape 3,5 --threshold 1.1 --crop --out 0", &[]),
    ("resize_masks", "--masks u.npy --size 3,5 --out 0", &[]),
    (
        "resize_pad",
        "--images m.npy --heights 2 --widths 3 --mean 1 --std 2 --canvas 3 --out 0 1 --grad g.npy --grad-out 2",
        &[1, 1, 3, 3],
    ),
    ("grid_sample", "--input x.npy --grid p.npy --border --out 0 --grad g.npy --grad-out 1 2", &[1; 4]),
    ("grid_sample_nearest", "--input x.npy --grid p.npy --out 0 --grad g.npy --grad-out 1", &[1; 4]),
    ("grid_sample_bicubic", "--input x.npy --grid p.npy --out 0 --grad g.npy --grad-out 1 2", &[1; 4]),
    ("grid_sample_3d", "--input v.npy --grid v.npy --out 0 --grad g.npy --grad-out 1 2", &[1; 5]),
    ("grid_sample_3d_nearest", "--input v.npy --grid v.npy --out 0 --grad g.npy --grad-out 1", &[1; 5]),
    (
        "ms_deform_attn",
        "--value p.npy --spatial-shapes s.npy --level-start-index i.npy --sampling-locations l.npy \
         --attention-weights w.npy --out 0 --grad g.npy --grad-out 1 2 3",
        &[1, 1, 1, 2],
    ),
    ("roi_align_rotated", "--input x.npy --rois t.npy --output-size 1 --out 0 --grad g.npy --grad-out 1", &[1; 4]),
    ("roi_pool", POOLED, &[1; 4]),
    ("ps_roi_align", POOLED, &[1; 4]),
    ("ps_roi_pool", POOLED, &[1; 4]),
    (
        "deform_columns",
        "--input v.npy --offset o.npy --mask f.npy --stride 1 --dilation 1 --out 0 --grad g.npy --grad-out 1 2 3",
        &[1; 7],
    ),
    (
        "deform_conv2d",
        "--input x.npy --offset d.npy --weight e.npy --bias c.npy --mask e.npy --stride 9 --padding 0 --dilation 1 \
         --out 0 --grad g.npy --grad-out 1 2 3 4 5",
        &[1; 4],
    ),
    ("interpolate_bilinear", RESIZED, &[1, 1, 3, 5]),
    ("interpolate_bicubic", RESIZED, &[1, 1, 3, 5]),
    ("interpolate_trilinear", "--input v.npy --size 1,1,2 --out 0 --grad g.npy --grad-out 1", &[1, 1, 1, 1, 2]),
    ("interpolate_antialiased", RESIZED, &[1, 1, 3, 5]),
    ("adaptive_avg_pool2d", "--input x.npy --output-size 1 --out 0 --grad g.npy --grad-out 1", &[1; 4]),
    ("adaptive_avg_pool3d", "--input v.npy --output-size 1 --out 0 --grad g.npy --grad-out 1", &[1; 5]),
    (
        "avg_pool",
        "--input v.npy --output-size 1 --kernel-size 1,1,2 --stride 2 --padding 0 --out 0 --grad g.npy --grad-out 1",
        &[1; 5],
    ),
    ("take_maxima", "--input bb.npy --indices j.npy --out 0 --grad g.npy --grad-out 1", &[1; 4]),
    ("max_unpool", "--input q.npy --indices k.npy --size 3 --out 0", &[]),
    ("pad_edges", "--input v.npy --size 1,1,5 --left 1 --out 0 --grad g.npy --grad-out 1", &[1, 1, 1, 1, 5]),
    ("nll_loss", "--input e.npy --target k.npy --weight c.npy --mean --out 0 1", &[]),
];

/// The files that a call writes.
fn results(folder: Folder, (op, options, grad): (&str, &str, &[usize]), device: &str) -> Vec<Vec<u8>> {
    folder.save("m.npy", "(1, 2, 2)", &[1.0, 2.0, 3.0, 5.0]);
    folder.save("b.npy", "(1, 4)", &[0.5, 0.0, 3.0, 2.0]);
    folder.save("bb.npy", "(1, 1, 4)", &[0.5, 0.0, 3.0, 2.0]);
    folder.save("g.npy", &format!("{grad:?}").replace('[', "(").replace(']', ")"), &vec![1.0; grad.iter().product()]);
    folder.save("t.npy", "(1, 6)", &[0.0, 2.0, 2.0, 1.0, 1.0, 90.0]);
    folder.save("p.npy", "(1, 1, 1, 2)", &[0.125, -0.5]);
    folder.save("v.npy", "(1, 1, 1, 1, 3)", &[0.125, -0.5, 0.25]);
    folder.save("l.npy", "(1, 1, 1, 1, 1, 2)", &[0.25, 0.75]);
    folder.save("w.npy", "(1, 1, 1, 1, 1)", &[0.5]);
    folder.save("o.npy", "(1, 1, 1, 1, 2, 1, 1)", &[0.25, 0.5]);
    folder.save("f.npy", "(1, 1, 1, 1, 1, 1)", &[0.5]);
    folder.save("d.npy", "(1, 2, 1, 1)", &[0.25, 0.5]);
    folder.save("e.npy", "(1, 1, 1, 1)", &[0.5]);
    folder.save("q.npy", "(1, 1, 1)", &[0.5]);
    folder.save("c.npy", "(1,)", &[2.0]);
    folder.write("j.npy", npy("|u1", "(1, 1, 1, 1)", [2]));
    folder.write("k.npy", npy("|u1", "(1, 1, 1)", [0]));
    folder.write("s.npy", npy("|u1", "(1, 2)", [1, 1]));
    folder.write("i.npy", npy("<i4", "(1,)", [0; 4]));
    folder.write("u.npy", npy("|u1", "(1, 2, 2)", [1, 2, 3, 4]));
    folder.succeeds(&format!("run {op} {options} --device {device}"));
    folder.names().iter().filter(|name| name.parse::<u8>().is_ok()).map(|name| folder.read(name)).collect()
}

#[test]
fn ops_give_the_same_files_on_both_devices() {
    for &call in CALLS {
        let op = ops::all().into_iter().find(|op| op.name() == call.0).unwrap();
        let on_cpu = results(Folder::new(), call, "cpu");
        assert!(on_cpu.len() >= op.outputs().len() + op.differentiable().len(), "{}", op.name());
        #[cfg(target_os = "linux")]
        assert_eq!(results(crate::cuda::with_driver(), call, "cuda"), on_cpu, "{}", op.name());
    }
}
