//! How the schedules use a GPU, by the interpreter's counts.
//!
//! Launches are counted at the full sizes of the named workloads, from shapes. The rest is counted on parts of them.

use gatherfuse::ndarray::{Array1, Array2, ArrayD, IxDyn, array};
use gatherfuse::{Arg, DType, Kernel, Tensor, ops};
use gatherfuse_cuda_stand_in::{Profile, profiles};
use gatherfuse_runtime::testing::gpu_launches;

use crate::device;

gatherfuse::kernel! {
    fn doubled(x: f32[R, C]) -> f32[R, C] {
        out[r, c] = 2 * x[r, c];
    }
}

#[test]
fn the_warps_of_a_map_are_full_and_read_neighbours() {
    let (device, _turn) = device();
    let x = device.upload(&Array2::<f32>::ones((64, 256))).unwrap();
    let [(name, profile)] = &profiles(|| drop(doubled(&x).launch(&device).unwrap()))[..] else { panic!("one launch") };
    assert!(name.ends_with("out") && profile.active_lanes == 32 * profile.warp_instructions, "{name}: {profile:?}");
    assert_eq!((profile.requests, profile.sectors), (2 * 64 * 256 / 32, 4 * profile.requests));
}

fn shape(shape: &[usize]) -> Arg<'static> {
    Arg::Shape(DType::F32, shape.into())
}

fn launches(kernel: &Kernel, shapes: &[&[usize]], options: &[Arg]) -> Vec<(String, usize)> {
    gpu_launches(&kernel.call(shapes.iter().map(|it| shape(it)).chain(options.iter().cloned()))).unwrap()
}

fn count(kernel: &Kernel, tensors: Vec<Tensor>, options: &[Arg]) -> Vec<(String, Profile)> {
    let (device, _turn) = device();
    let uploads = Vec::from_iter(tensors.iter().map(|tensor| device.upload(tensor).unwrap()));
    profiles(|| {
        drop(kernel.call(uploads.iter().map(Arg::from).chain(options.iter().cloned())).launch(&device).unwrap())
    })
}

#[track_caller]
fn named(all: &[(String, Profile)], name: &str) -> Profile {
    all.iter().find(|(own, _)| own.ends_with(name)).unwrap_or_else(|| panic!("no `{name}` in {all:?}")).1
}

fn ones(shape: &[usize]) -> Tensor {
    ArrayD::<f32>::ones(shape).into()
}

/// Nearly normal.
fn noise(random: &mut fastrand::Rng) -> f32 {
    (0..12).map(|_| random.f32()).sum::<f32>() - 6.0
}

/// Those of `box`, in the pixels of a map of this size: their sides are log-uniform from 4 to 56.
fn rois(count: usize, [height, width]: [usize; 2]) -> Tensor {
    let mut random = fastrand::Rng::with_seed(1);
    let roi = |_| {
        let (half, [x, y]) = (2.0 * 14f32.powf(random.f32()), [width, height].map(|size| size as f32 * random.f32()));
        [0.0, (x - half).max(0.0), (y - half).max(0.0), (x + half).min(width as f32), (y + half).min(height as f32)]
    };
    Array2::from(Vec::from_iter((0..count).map(roi))).into()
}

fn pooling() -> [Arg<'static>; 4] {
    [Arg::Sizes(vec![7, 7]), Arg::Float(1.0), Arg::Int(2), Arg::Bool(false)]
}

#[test]
fn the_backwards_of_roi_pool_and_ps_roi_align_take_at_most_four_launches() {
    let maxima: [&[usize]; 3] = [&[1024, 256, 7, 7], &[2, 256, 100, 168], &[1024, 5]];
    let means: [&[usize]; 3] = [&[1024, 10, 7, 7], &[2, 490, 100, 168], &[1024, 5]];
    for (kernel, shapes, options) in [(ops::roi_pool::kernel(), maxima, 2), (ops::ps_roi_align::kernel(), means, 3)] {
        let all = launches(kernel.backward().unwrap(), &shapes, &pooling()[..options]);
        assert!(all.len() <= 4, "{all:?}");
    }
}

#[test]
fn the_backward_of_ps_roi_align_is_linear_in_boxes_plus_pixels() {
    let instructions = |boxes: usize, side: usize| {
        let tensors = vec![ones(&[boxes, 1, 2, 2]), ones(&[1, 4, side, side]), rois(boxes, [side; 2])];
        let options = [Arg::Sizes(vec![2, 2]), Arg::Float(1.0), Arg::Int(2)];
        let all = count(ops::ps_roi_align::kernel().backward().unwrap(), tensors, &options);
        all.iter().map(|(_, profile)| profile.warp_instructions).sum::<u64>()
    };
    let [few, many] = [instructions(256, 100), instructions(9 * 256, 300)];
    assert!(many < 11 * few, "{few} and {many}");
}

#[test]
fn the_backward_of_a_warp_takes_eight_launches_and_reads_few_sectors() {
    let (kernel, flags) = (ops::grid_sample::kernel().backward().unwrap(), [false; 3].map(Arg::Bool));
    let all = launches(kernel, &[&[4, 64, 128, 128], &[4, 64, 128, 128], &[4, 128, 128, 2]], &flags);
    assert!(all.len() <= 8 && all.iter().all(|&(_, blocks)| blocks > 1), "{all:?}");

    // The first rows of one image, whose noise is 3.2 pixels.
    let mut random = fastrand::Rng::with_seed(2);
    let point = |at: IxDyn| (at[2 - at[3]] as f32 + 3.2 * noise(&mut random)) / [64.0, 16.0][at[3]] - 1.0;
    let grid = ArrayD::from_shape_fn(vec![1, 32, 128, 2], point);
    let all = count(kernel, vec![ones(&[1, 32, 32, 128]), ones(&[1, 32, 32, 128]), grid.into()], &flags);
    let sum = named(&all, "grad_input_sum");
    assert!(sum.sectors <= 12 * sum.requests, "{sum:?}");
    let longest = all.iter().map(|(_, profile)| profile.load_chain).max().unwrap();
    assert!(all.iter().all(|(_, profile)| profile.blocks > 1 || 20 * profile.load_chain <= longest), "{all:?}");
}

#[test]
fn the_backward_of_deformable_attention_takes_twenty_launches_and_its_points_few_lines() {
    let kernel = ops::ms_deform_attn::kernel().backward().unwrap();
    let levels = [Arg::Shape(DType::I64, vec![4, 2]), Arg::Shape(DType::I64, vec![4])];
    let points = [shape(&[2, 8500, 8, 4, 4, 2]), shape(&[2, 8500, 8, 4, 4])];
    let all = launches(kernel, &[&[2, 8500, 8, 32], &[2, 8500, 8, 32]], &[levels, points].concat());
    assert!(all.len() <= 20, "{all:?}");

    let mut random = fastrand::Rng::with_seed(3);
    let locations = ArrayD::from_shape_simple_fn(vec![1, 16, 2, 4, 4, 2], || random.f32());
    let (sizes, starts) = (array![[8i64, 8], [6, 6], [4, 4], [2, 2]], Array1::from(vec![0i64, 64, 100, 116]));
    let [grad, value, weights] = [&[1, 16, 2, 32][..], &[1, 120, 2, 32], &[1, 16, 2, 4, 4]].map(ones);
    let all = count(kernel, vec![grad, value, sizes.into(), starts.into(), locations.into(), weights], &[]);
    let points = named(&all, "grad_attention_weights");
    assert!(points.lines <= 4 * points.requests, "{points:?}");
}

/// With 127 channels a thread takes a pixel, as it would with any number if warps did not share the lanes.
#[test]
fn the_backward_of_boxes_keeps_warps_full_in_fewer_instructions() {
    let [by_lane, by_pixel] = [128, 127].map(|channels| {
        let tensors = vec![ones(&[24, channels, 7, 7]), ones(&[1, channels, 32, 48]), rois(24, [32, 48])];
        named(&count(ops::roi_align::kernel().backward().unwrap(), tensors, &pooling()), "grad_input")
    });
    assert!(by_lane.active_lanes >= 24 * by_lane.warp_instructions, "{by_lane:?}");
    assert!(by_lane.warp_instructions <= by_pixel.warp_instructions, "{by_lane:?} and {by_pixel:?}");
}

/// Its registers let a multiprocessor hold at most 32 warps, which tests/ptxas sees to.
#[test]
fn the_warps_of_a_multiprocessor_pool_boxes_within_96_kb() {
    let tensors = vec![ones(&[1, 16, 100, 168]), rois(256, [100, 168])];
    let out = named(&count(ops::roi_align::kernel(), tensors, &pooling()), "out");
    assert!(32 * out.working_sets <= 96_000 * out.warps, "{out:?}");
}

#[test]
fn few_long_reductions_and_large_checks_fill_a_gpu() {
    let matcher = [Arg::Float(0.7), Arg::Float(0.3), Arg::Bool(true)];
    let all = launches(ops::match_boxes::kernel(), &[&[7, 4], &[268_569, 4]], &matcher);
    // One launch takes the greatest of each object's pieces.
    assert!(all.iter().all(|(name, blocks)| *blocks >= 264 || name == "top"), "{all:?}");

    let all =
        launches(ops::generalized_box_iou::kernel().backward().unwrap(), &[&[1000, 4000], &[1000, 4], &[4000, 4]], &[]);
    assert!(all.len() == 2 && all.iter().all(|&(_, blocks)| blocks >= 100), "{all:?}");

    let (target, options) = (Arg::Shape(DType::I64, vec![4, 512, 512]), [shape(&[0]), Arg::Int(-100), Arg::Bool(true)]);
    let all = launches(ops::nll_loss::kernel(), &[&[4, 19, 512, 512]], &[&[target][..], &options].concat());
    assert_eq!(all[0], ("preflight".into(), 256));
}

fn compiled(source: &str) -> Kernel {
    gatherfuse::compile(source).unwrap().remove(0)
}

#[test]
fn the_taps_of_a_few_long_items_are_shared_by_many_blocks() {
    let (at, few) = (Arg::Shape(DType::I64, vec![2, 1 << 20]), Arg::Shape(DType::I64, vec![2]));
    for (terms, bins) in [
        ("for k, n { out[few[k], at[k, n]] += x[k, n]; }", 256),
        ("for k, n { out[0, at[k, n]] += x[k, n]; out[1, at[k, n]] += 1; }", 256),
        ("for k, n in 0..few[k] { out[0, at[k, n]] += x[k, n]; }", 256),
        ("for k, n in 0..few[k] { out[0, at[k, n]] += x[k, n]; }", 30_000),
    ] {
        let source = format!("fn f(x: f32[G, N], at: i64[G, N], few: i64[G], B: Size) -> f32[2, B] {{ {terms} }}");
        let all = launches(&compiled(&source), &[&[2, 1 << 20]], &[at.clone(), few.clone(), Arg::Sizes(vec![bins])]);
        assert!(all.iter().any(|(name, blocks)| name == "out_tiles" && *blocks >= 132), "{terms}: {all:?}");
        assert!(all.iter().all(|(name, blocks)| name != "out_boxes" || *blocks == 0), "{terms}: {all:?}");
    }
}

#[test]
fn a_long_reduction_that_holds_another_is_linear() {
    for [outer, inner] in [["argmax", "max"], ["max", "sum"], ["sum", "max"], ["sum", "sum"]] {
        let body = format!("out = {outer}(i => abs(x[i] - {inner}(j => x[j]))) as f32;");
        let kernel = compiled(&format!("fn f(x: f32[N]) -> f32[] {{ {body} }}"));
        let [small, large] = [10_000, 40_000].map(|length| {
            count(&kernel, vec![ones(&[length])], &[]).iter().map(|(_, it)| it.warp_instructions).sum::<u64>()
        });
        assert!(large <= 5 * small, "{body}: {small} and {large}");
    }
}
