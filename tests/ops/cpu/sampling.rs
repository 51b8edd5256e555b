//! The ops that sample at points or pool a region give the same bits on any number of threads.

use gatherfuse::DType::F32;
use gatherfuse::ndarray::{Array2, array};
use gatherfuse::{Arg, Kernel, Tensor, View, ops};

use crate::suite::support::*;

fn noise(shape: &[usize]) -> Tensor {
    tensor(&(Random(shape.len() as u64).array(shape) * 1.25), F32)
}

/// The calls here are large enough for several threads to share.
#[track_caller]
fn check_threads(kernel: &Kernel, args: &[Arg]) {
    let grad = noise(&kernel.call(args.to_vec()).output_shapes().unwrap()[0].1);
    let backward = (kernel.backward().unwrap(), [&[(&grad).into()], args].concat());
    for (kernel, args) in [(kernel, args.to_vec()), backward] {
        let run = |threads| kernel.call(args.clone()).threads(threads).run().unwrap();
        let alone = run(1);
        for threads in [2, 3, 16] {
            for (result, alone) in run(threads).iter().zip(&alone) {
                check_bits(&values(result), &values(alone), &format!("{}, {threads} threads", kernel.name()));
            }
        }
    }
}

#[test]
fn grids() {
    let flat = [noise(&[2, 19, 31, 45]), noise(&[2, 37, 53, 2])];
    let solid = [noise(&[2, 19, 7, 13, 15]), noise(&[2, 7, 17, 19, 3])];
    for (kernel, tensors) in [
        (ops::grid_sample::kernel(), &flat),
        (ops::grid_sample_nearest::kernel(), &flat),
        (ops::grid_sample_bicubic::kernel(), &flat),
        (ops::grid_sample_3d::kernel(), &solid),
        (ops::grid_sample_3d_nearest::kernel(), &solid),
    ] {
        check_threads(kernel, &[&tensors.each_ref().map(Arg::from)[..], &[false, true, false].map(Arg::Bool)].concat());
    }
}

#[test]
fn deformable_attention() {
    let (shapes, starts) = (array![[20i64, 25], [10, 13]].into(), array![0i64, 500].into());
    let tensors = [noise(&[2, 630, 3, 19]), shapes, starts, noise(&[2, 700, 3, 2, 4, 2]), noise(&[2, 700, 3, 2, 4])];
    check_threads(ops::ms_deform_attn::kernel(), &tensors.each_ref().map(Arg::from));
}

#[test]
fn regions() {
    let input = noise(&[2, 45, 31, 45]);
    let row = |k: usize| [k % 2, k % 11, k % 7, 12 + k % 31, 9 + k % 23, 7 * k].map(|number| number as f32);
    for (kernel, columns, count) in
        [(ops::roi_pool::kernel(), 5, 4), (ops::ps_roi_align::kernel(), 5, 5), (ops::roi_align_rotated::kernel(), 6, 5)]
    {
        let rois = Tensor::from(Array2::from_shape_fn((1500, columns), |(k, n)| row(k)[n]));
        let args = [(&input).into(), (&rois).into(), Arg::Sizes(vec![3, 3]), Arg::Float(1.0), Arg::Int(2)];
        check_threads(kernel, &args[..count]);
    }
}

/// A resize's backward reads such a gradient in runs of 64 or 256 channels, into other tiles.
#[test]
fn channels_last_change_no_bit_of_a_resize_s_backward() {
    for channels in [128, 256] {
        let grad = noise(&[2, 37, 70, channels]).into_array::<f32>().unwrap().permuted_axes(vec![0, 3, 1, 2]);
        let [in_runs, in_blocks] = [grad.clone(), grad.as_standard_layout().into_owned()].map(|grad| {
            let (input, size) = (Arg::Shape(F32, vec![2, channels, 20, 45]), Arg::Sizes(vec![37, 70]));
            let args = [View::from(&grad).into(), input, size, Arg::Bool(false), Arg::Float(0.0), Arg::Float(0.0)];
            let call = ops::interpolate_bilinear::kernel().backward().unwrap().call(args);
            assert_eq!(call.explain().unwrap().contains("32 at a time"), grad.is_standard_layout());
            (values(&call.run().unwrap()[0]), call.plan().unwrap().workspace_bytes)
        });
        check_bits(&in_runs.0, &in_blocks.0, "channels last");
        assert_eq!(in_runs.1, in_blocks.1);
    }
}
