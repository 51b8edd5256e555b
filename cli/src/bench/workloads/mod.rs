//! The named workloads: each is a kernel and its arguments.

mod layers;
mod overlap;
mod pooling;
mod resizing;
mod sampling;

use gatherfuse::{Arg, Kernel, ops};

use super::random::Random;
use crate::value::Value;

/// The height and width of a COCO training image, after resizing and padding.
const IMAGE: [usize; 2] = [800, 1344];

pub struct Workload {
    pub name: &'static str,
    pub kernel: fn() -> &'static Kernel,
    /// One for each of the kernel's parameters.
    pub values: fn(&mut Random) -> Vec<Value>,
}

macro_rules! workloads {
    ($($name:literal $kernel:ident $values:expr;)*) => {
        pub const WORKLOADS: &[Workload] = &[$(Workload { name: $name, kernel: ops::$kernel::kernel, values: $values }),*];
    };
}

workloads! {
    "box" roi_align |random| pooling::BOX.values(random);
    "mask" roi_align |random| pooling::MASK.values(random);
    "adaptive" roi_align |random| pooling::ADAPTIVE.values(random);
    "yolo" roi_align |random| pooling::YOLO.values(random);
    "one_box" roi_align |random| pooling::ONE_BOX.values(random);
    "mask_targets" roi_align |random| pooling::MASK_TARGETS.values(random);
    "byte_targets" mask_targets pooling::byte_targets;
    "wide_and_tall" roi_align_list pooling::wide_and_tall;
    "fpn" multi_scale_roi_align pooling::fpn;
    "fpn_assigned" multi_scale_roi_align_assigned pooling::fpn_assigned;
    "crowd" match_boxes |random| with(overlap::crowd(random, 500), overlap::MATCHER);
    "crowd_5000" match_boxes |random| with(overlap::crowd(random, 5000), overlap::MATCHER);
    "crowd_label" label_boxes |random| with(overlap::crowd(random, 500), overlap::labeller());
    "crowd_iou" box_iou |random| with(overlap::crowd(random, 500), overlap::XYXY);
    "giou" generalized_box_iou |random| overlap::crowd(random, 100);
    "diou" distance_box_iou |random| with(overlap::crowd(random, 100), overlap::EPS);
    "ciou" complete_box_iou |random| with(overlap::crowd(random, 100), overlap::EPS);
    "queries_iou" batched_box_iou |random| with(overlap::queries(random), overlap::XYXY);
    "queries_giou" batched_generalized_box_iou overlap::queries;
    "queries_diou" batched_distance_box_iou |random| with(overlap::queries(random), overlap::EPS);
    "queries_ciou" batched_complete_box_iou |random| with(overlap::queries(random), overlap::EPS);
    "paste" paste_masks resizing::paste;
    "paste_binary" paste_binary_masks |random| with(resizing::paste(random), [Arg::Float(0.5)]);
    "paste_aligned" paste_aligned_masks resizing::paste_aligned;
    "resize_masks" resize_masks resizing::masks;
    "resize_pad" resize_pad resizing::images;
    "warp" grid_sample |random| sampling::warp(random, 64, &[128; 2]);
    "warp_rgb" grid_sample |random| sampling::warp(random, 3, &[128; 2]);
    "warp_nearest" grid_sample_nearest |random| sampling::warp(random, 64, &[128; 2]);
    "warp_bicubic" grid_sample_bicubic |random| sampling::warp(random, 64, &[128; 2]);
    "volume" grid_sample_3d |random| sampling::warp(random, 32, &[32; 3]);
    "volume_nearest" grid_sample_3d_nearest |random| sampling::warp(random, 32, &[32; 3]);
    "deformable" ms_deform_attn sampling::deformable;
    "rotated" roi_align_rotated pooling::rotated;
    "roi_pool" roi_pool pooling::maxima;
    "ps_roi_align" ps_roi_align pooling::position_sensitive;
    "ps_roi_pool" ps_roi_pool pooling::position_sensitive_means;
    "deform_columns" deform_columns layers::deformed_columns;
    "deform_conv" deform_conv2d layers::deformed;
    "bilinear" interpolate_bilinear |random| layers::resized(random, &[2, 256, 50, 84], &[100, 168]);
    "bicubic" interpolate_bicubic |random| layers::resized(random, &[2, 256, 50, 84], &[100, 168]);
    "trilinear" interpolate_trilinear |random| layers::resized(random, &[2, 16, 32, 32, 32], &[64; 3]);
    "antialiased" interpolate_antialiased layers::antialiased;
    "adaptive_avg" adaptive_avg_pool2d |random| layers::bins(random, &[4, 512, 64, 64], &[6; 2]);
    "adaptive_avg_3d" adaptive_avg_pool3d |random| layers::bins(random, &[2, 32, 32, 64, 64], &[7; 3]);
    "avg_pool" avg_pool layers::windows;
    "take_maxima" take_maxima layers::maxima;
    "max_unpool" max_unpool layers::unpooled;
    "pad" pad_edges layers::padded;
    "nll_loss" nll_loss layers::segmentation;
}

/// Appends options.
fn with(mut values: Vec<Value>, options: impl IntoIterator<Item = Arg<'static>>) -> Vec<Value> {
    values.extend(options.into_iter().map(Value::Plain));
    values
}

fn list<T>(part: fn(T) -> Arg<'static>, numbers: impl IntoIterator<Item = T>) -> Arg<'static> {
    Arg::List(numbers.into_iter().map(part).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shapes(value: &Value) -> Vec<Vec<usize>> {
        match value {
            Value::Tensor(tensor) => vec![tensor.shape().to_vec()],
            Value::List(parts) => parts.iter().flat_map(shapes).collect(),
            _ => vec![],
        }
    }

    /// Each line is a name, a kernel, the bytes of its outputs and its tensors' shapes. The Python workloads are held
    /// to the same file.
    #[test]
    fn every_workload_fits_its_kernel_and_has_the_listed_shapes() {
        let mut lines = String::new();
        for Workload { name, kernel, values } in WORKLOADS {
            let values = values(&mut Random::new());
            let plan = kernel().call(values.iter().map(Value::as_arg)).plan();
            let bytes = plan.unwrap_or_else(|error| panic!("{name}: {error}")).output_bytes;
            let tensors: Vec<_> = values.iter().flat_map(shapes).collect();
            lines += &format!("{name} {} {bytes} {tensors:?}\n", kernel().name());
        }
        assert!(lines == include_str!("shapes.txt"), "shapes.txt differs from:\n{lines}");
    }
}
