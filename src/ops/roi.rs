//! `roi_align`, and its forms for lists, pyramids and masks.

crate::kernel! {
    use "src/ops/roi.gf";

    /// Averages bilinear samples of each box over a grid of bins, as torchvision's `roi_align` does.
    ///
    /// A box with a NaN or infinite coordinate gives zeros and no gradient. Any other box whose image index is not in
    /// the batch is an error.
    #[grad(input)]
    pub fn roi_align<T: Float, B: Element>(
        /// The feature maps.
        input: T[N, C, H, W],
        /// Each box as (image index, x1, y1, x2, y2).
        rois: B[K, 5],
        /// The bins down and across a box.
        output_size: [PH, PW],
        /// From the boxes' coordinates to the feature maps'.
        spatial_scale: Wide<T> = 1.0,
        /// The samples along each side of a bin; if not positive, one for each pixel that the side spans.
        sampling_ratio: i64 = -1,
        /// Whether pixel centres lie at half-integer coordinates.
        aligned: bool = false,
    ) -> T[K, C, PH, PW] {
        check_scale(spatial_scale);
        let roi[k, n] = rois[k, n] as Wide<T>;
        let finite[k] = is_finite_box(roi[k]);
        let usable[k] = is_usable(finite[k], rois[k, 0], k, N);
        out[k, c, p, q] =
            bin_mean(input[rois[k, 0] as i64, c], roi[k], p, q, PH, PW, spatial_scale, sampling_ratio, aligned, usable[k]);
    }

    /// `roi_align` on feature maps of different sizes, one for each image, so that none needs padding.
    #[grad(inputs)]
    pub fn roi_align_list<T: Float, B: Element>(
        /// The feature map of each image.
        inputs: [T[C, H[N], W[N]]; N],
        /// Each box as (image index, x1, y1, x2, y2).
        rois: B[K, 5],
        /// The bins down and across a box.
        output_size: [PH, PW],
        /// From the boxes' coordinates to the feature maps'.
        spatial_scale: Wide<T> = 1.0,
        /// The samples along each side of a bin; if not positive, one for each pixel that the side spans.
        sampling_ratio: i64 = -1,
        /// Whether pixel centres lie at half-integer coordinates.
        aligned: bool = false,
    ) -> T[K, C, PH, PW] {
        check_scale(spatial_scale);
        let roi[k, n] = rois[k, n] as Wide<T>;
        let finite[k] = is_finite_box(roi[k]);
        let usable[k] = is_usable(finite[k], rois[k, 0], k, N);
        out[k, c, p, q] =
            bin_mean(inputs[rois[k, 0] as i64, c], roi[k], p, q, PH, PW, spatial_scale, sampling_ratio, aligned, usable[k]);
    }

    fn is_power_of_two(x) {
        x > 0 && log2(x as f64) == floor(log2(x as f64))
    }

    /// `roi_align` of each box on the level of a feature pyramid that suits its size, as in torchvision's
    /// `MultiScaleRoIAlign`.
    ///
    /// Among several levels, a box whose area is negative or NaN gives zeros.
    #[grad(levels)]
    pub fn multi_scale_roi_align<T: Float, B: Element>(
        /// The feature maps of each level, finest first.
        levels: [T[N, C, H[L], W[L]]; L],
        /// Each box as (image index, x1, y1, x2, y2).
        rois: B[K, 5],
        /// The bins down and across a box.
        output_size: [PH, PW],
        /// From the boxes' coordinates to each level's: powers of two, each half the one before.
        scales: [Wide<T>; L],
        /// The samples along each side of a bin; if not positive, one for each pixel that the side spans.
        sampling_ratio: i64 = -1,
        /// Whether pixel centres lie at half-integer coordinates.
        aligned: bool = false,
        /// The side of a box that goes to the canonical level.
        canonical_scale: Wide<B> = 224.0,
        /// That level, as the base-2 logarithm of its stride.
        canonical_level: i64 = 4,
    ) -> T[K, C, PH, PW] {
        require[l](
            is_finite(scales[l]) && (L == 1 || is_power_of_two(scales[l])) && (l == 0 || 2 * scales[l] == scales[l - 1]),
            "`scales` has {} at {}, but must be powers of two, each half the one before", scales[l], l
        );
        require(
            is_finite(canonical_scale) && canonical_scale > 0,
            "`canonical_scale` is {}, but must be positive and finite", canonical_scale
        );
        let finest = -log2(scales[0] as f32) as i64;
        let coarsest = -log2(scales[L - 1] as f32) as i64;
        let side[k] = sqrt((rois[k, 3] - rois[k, 1]) * (rois[k, 4] - rois[k, 2]));
        // A box at the border of two levels needs the logarithm correctly rounded.
        let ideal[k] = floor((canonical_level + log2((side[k] / canonical_scale) as f64) as Wide<B>) + 1e-6);
        let level[k] = if L == 1 { 0 } else if ideal[k] != ideal[k] { -1 } else { min(max(ideal[k] as i64, finest), coarsest) - finest };

        let roi[k, n] = rois[k, n] as Wide<T>;
        let finite[k] = is_finite_box(roi[k]);
        let usable[k] = is_usable(finite[k], rois[k, 0], k, N);
        out[k, c, p, q] = {
            let plane = levels[level[k], rois[k, 0] as i64, c];
            bin_mean(plane, roi[k], p, q, PH, PW, scales[level[k]], sampling_ratio, aligned, usable[k])
        };
    }

    /// `roi_align` of each box on the level that it has been assigned, as in detectron2's `ROIPooler`.
    ///
    /// A box whose level is not in the pyramid gives zeros.
    #[grad(levels)]
    pub fn multi_scale_roi_align_assigned<T: Float, B: Element>(
        /// The feature maps of each level.
        levels: [T[N, C, H[L], W[L]]; L],
        /// Each box as (image index, x1, y1, x2, y2).
        rois: B[K, 5],
        /// The bins down and across a box.
        output_size: [PH, PW],
        /// The position of each box's level in `levels`.
        assigned: i64[K],
        /// From the boxes' coordinates to each level's.
        scales: [Wide<T>; L],
        /// The samples along each side of a bin; if not positive, one for each pixel that the side spans.
        sampling_ratio: i64 = -1,
        /// Whether pixel centres lie at half-integer coordinates.
        aligned: bool = false,
    ) -> T[K, C, PH, PW] {
        require[l](is_finite(scales[l]), "`scales` has {} at {}, but must be finite", scales[l], l);
        let roi[k, n] = rois[k, n] as Wide<T>;
        let finite[k] = is_finite_box(roi[k]);
        let usable[k] = is_usable(finite[k], rois[k, 0], k, N);
        out[k, c, p, q] = {
            let plane = levels[assigned[k], rois[k, 0] as i64, c];
            bin_mean(plane, roi[k], p, q, PH, PW, scales[assigned[k]], sampling_ratio, aligned, usable[k])
        };
    }

    /// The training targets of a mask head: each box's part of its matched mask, read straight from bytes or booleans.
    ///
    /// This is adaptive `roi_align` at full size, as in torchvision's `project_masks_on_boxes`.
    pub fn mask_targets<E: Element, T: Float>(
        /// The ground-truth masks, usually with one channel.
        masks: E[G, C, H, W],
        /// Each box as (x1, y1, x2, y2).
        boxes: T[K, 4],
        /// The mask of each box.
        matched: i64[K],
        /// The bins down and across a box.
        output_size: [PH, PW],
        /// Whether pixel centres lie at half-integer coordinates, as in detectron2.
        aligned: bool = false,
    ) -> T[K, C, PH, PW] {
        let finite[k] = is_finite_box(boxes[k]);
        let usable[k] = finite[k] && matched[k] >= 0 && matched[k] < G;
        require[k](usable[k] || !finite[k], "row {} of `matched` is {}, outside 0..{}", k, matched[k], G);

        let pixel[g, c, y, x] = masks[g, c, y, x] as Wide<T>;
        out[k, c, p, q] = bin_mean(pixel[matched[k], c], boxes[k], p, q, PH, PW, 1, -1, aligned, usable[k]);
    }
}
