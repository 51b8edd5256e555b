//! The library of kernels. Each is written in the kernel language, and gets no help that yours would not.

mod deform;
mod grid;
mod interpolate;
mod iou;
mod loss;
mod matching;
mod pool;
mod resize;
mod roi;
mod windows;

pub use deform::*;
pub use grid::*;
pub use interpolate::*;
pub use iou::*;
pub use loss::*;
pub use matching::*;
pub use pool::*;
pub use resize::*;
pub use roi::*;
pub use windows::*;

use crate::Kernel;

/// Every kernel of the library.
pub fn all() -> Vec<&'static Kernel> {
    vec![
        roi_align::kernel(),
        roi_align_list::kernel(),
        multi_scale_roi_align::kernel(),
        multi_scale_roi_align_assigned::kernel(),
        mask_targets::kernel(),
        box_iou::kernel(),
        generalized_box_iou::kernel(),
        distance_box_iou::kernel(),
        complete_box_iou::kernel(),
        batched_box_iou::kernel(),
        batched_generalized_box_iou::kernel(),
        batched_distance_box_iou::kernel(),
        batched_complete_box_iou::kernel(),
        match_boxes::kernel(),
        label_boxes::kernel(),
        paste_masks::kernel(),
        paste_binary_masks::kernel(),
        paste_aligned_masks::kernel(),
        resize_masks::kernel(),
        resize_pad::kernel(),
        grid_sample::kernel(),
        grid_sample_nearest::kernel(),
        grid_sample_bicubic::kernel(),
        grid_sample_3d::kernel(),
        grid_sample_3d_nearest::kernel(),
        ms_deform_attn::kernel(),
        roi_align_rotated::kernel(),
        roi_pool::kernel(),
        ps_roi_align::kernel(),
        ps_roi_pool::kernel(),
        deform_columns::kernel(),
        deform_conv2d::kernel(),
        interpolate_bilinear::kernel(),
        interpolate_bicubic::kernel(),
        interpolate_trilinear::kernel(),
        interpolate_antialiased::kernel(),
        adaptive_avg_pool2d::kernel(),
        adaptive_avg_pool3d::kernel(),
        avg_pool::kernel(),
        take_maxima::kernel(),
        max_unpool::kernel(),
        pad_edges::kernel(),
        nll_loss::kernel(),
    ]
}
