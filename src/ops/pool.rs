//! The other ways to pool a region of interest: rotated, by the maximum, and with a channel for each bin.

crate::kernel! {
    use "src/ops/roi.gf";

    /// The cosine and the sine of an angle. Whole quarter turns are taken out of it first, which is exact.
    fn direction(degrees) {
        let turns = round(degrees / 90);
        let (rest, quadrant) = ((degrees - 90 * turns) * (PI / 180), turns as i64 & 3);
        let (x, y) = if quadrant & 1 == 0 { (cos(rest), sin(rest)) } else { (-sin(rest), cos(rest)) };
        if quadrant < 2 { (x, y) } else { (-x, -y) }
    }

    /// `roi_align` of rotated boxes, as detectron2's `ROIAlignRotated` does. Pixel centres lie at half-integers.
    ///
    /// A box with a negative side, or that is not finite, gives zeros and no gradient.
    #[grad(input)]
    pub fn roi_align_rotated<T: Float, B: Element>(
        /// The feature maps.
        input: T[N, C, H, W],
        /// Each box as (image index, centre x, centre y, width, height, degrees counter-clockwise).
        rois: B[K, 6],
        /// The bins down and across a box.
        output_size: [PH, PW],
        /// From the boxes' coordinates to the feature maps'.
        spatial_scale: Wide<T> = 1.0,
        /// The samples along each side of a bin; if not positive, one for each pixel that the side spans.
        sampling_ratio: i64 = -1,
    ) -> T[K, C, PH, PW] {
        check_scale(spatial_scale);
        let roi[k, n] = rois[k, n] as Wide<T>;
        let finite[k] = is_finite(roi[k, 1]) && is_finite_box(roi[k]);
        let known[k] = is_usable(finite[k], rois[k, 0], k, N);

        let (width[k], height[k]) = (roi[k, 3] * spatial_scale, roi[k, 4] * spatial_scale);
        let usable[k] = known[k] && width[k] >= 0 && height[k] >= 0;
        let rows[k] = samples(height[k] / PH, PH, sampling_ratio, usable[k]);
        let cols[k] = samples(width[k] / PW, PW, sampling_ratio, usable[k]);
        #[inline]
        let (cosine[k], sine[k]) = direction(roi[k, 5]);
        let v[k, p in 0..PH, i in 0..rows[k]] = position(-height[k] / 2, height[k] / PH, rows[k], p, i);
        let u[k, q in 0..PW, j in 0..cols[k]] = position(-width[k] / 2, width[k] / PW, cols[k], q, j);
        let y[k, p, q, i, j] = v[k, p, i] * cosine[k] - u[k, q, j] * sine[k] + (roi[k, 2] * spatial_scale - 0.5);
        let x[k, p, q, i, j] = v[k, p, i] * sine[k] + u[k, q, j] * cosine[k] + (roi[k, 1] * spatial_scale - 0.5);
        let sample[k, c, p, q, i, j] = bilinear(input[rois[k, 0] as i64, c], y[k, p, q, i, j], x[k, p, q, i, j]);
        out[k, c, p, q] = sum(i, j => sample[k, c, p, q, i, j]) / max(rows[k] * cols[k], 1);
    }

    /// The nearest integer, with halves away from zero.
    fn round_away(x) {
        let whole = x as i64;
        whole + (x - whole >= 0.5) as i64 - (x - whole <= -0.5) as i64
    }

    /// The first pixel and the length of bin `p` of `n`, on an axis of `size`. The box has `extra` pixels past `high`.
    fn span(low, high, extra, p, n, size, usable) {
        let start = round_away(low);
        let bin = max(round_away(high) - start + extra, 1) * 1.0 / n;
        let first = clamp(floor(p * bin) as i64 + start, 0, size);
        (first, if usable { clamp(ceil((p + 1) * bin) as i64 + start, first, size) - first } else { 0 })
    }

    /// The lowest finite value that the tensor of `element` can hold.
    fn lowest(element) {
        let (double, single) = (round_like(-1.7976931348623157e308, element), round_like(-3.4028234663852886e38, element));
        let brain = round_like(-3.3895313892515355e38, element);
        if is_finite(double) { double } else if is_finite(single) { single } else if is_finite(brain) { brain } else { -65504 }
    }

    /// The greatest pixel in each bin of each box, as torchvision's `roi_pool` gives it. NaN is never the greatest.
    ///
    /// An empty bin gives 0, and so does a box that is not finite. The gradient goes to the first of equal pixels.
    #[grad(input)]
    pub fn roi_pool<T: Float, B: Element>(
        /// The feature maps.
        input: T[N, C, H, W],
        /// Each box as (image index, x1, y1, x2, y2).
        rois: B[K, 5],
        /// The bins down and across a box.
        output_size: [PH, PW],
        /// From the boxes' coordinates to the feature maps'.
        spatial_scale: Wide<T> = 1.0,
    ) -> T[K, C, PH, PW] {
        check_scale(spatial_scale);
        let roi[k, n] = rois[k, n] as Wide<T> * spatial_scale;
        let finite[k] = is_finite_box(roi[k]);
        let usable[k] = is_usable(finite[k], rois[k, 0], k, N);

        let (top[k, p in 0..PH], rows[k, p]) = span(roi[k, 2], roi[k, 4], 1, p, PH, H, usable[k]);
        let (left[k, q in 0..PW], cols[k, q]) = span(roi[k, 1], roi[k, 3], 1, q, PW, W, usable[k]);
        let pixel[k, c, p, q, i in 0..rows[k, p], j in 0..cols[k, q]] = {
            let value = input[rois[k, 0] as i64, c, top[k, p] + i, left[k, q] + j];
            if value > lowest(value) { value } else { lowest(value) }
        };
        out[k, c, p, q] = if rows[k, p] > 0 && cols[k, q] > 0 { max(i, j => pixel[k, c, p, q, i, j]) } else { 0 };
    }

    /// Position-sensitive `roi_align`, as in torchvision: each bin reads a channel of its own.
    ///
    /// Pixel centres lie at half-integers. With adaptive sampling, a box with no samples gives NaN.
    #[grad(input)]
    pub fn ps_roi_align<T: Float, B: Element>(
        /// The feature maps, where bin (p, q) of output channel c reads channel (c * PH + p) * PW + q.
        input: T[N, C, H, W],
        /// Each box as (image index, x1, y1, x2, y2).
        rois: B[K, 5],
        /// The bins down and across a box.
        output_size: [PH, PW],
        /// From the boxes' coordinates to the feature maps'.
        spatial_scale: Wide<T> = 1.0,
        /// The samples along each side of a bin; if not positive, one for each pixel that the side spans.
        sampling_ratio: i64 = -1,
    ) -> T[K, C / (PH * PW), PH, PW] {
        require(C % (PH * PW) == 0, "`input` has {} channels, which is no multiple of {} x {} bins", C, PH, PW);
        check_scale(spatial_scale);
        let roi[k, n] = rois[k, n] as Wide<T>;
        let finite[k] = is_finite_box(roi[k]);
        let usable[k] = is_usable(finite[k], rois[k, 0], k, N);

        out[k, c, p, q] = {
            let plane = input[rois[k, 0] as i64, (c * PH + p) * PW + q];
            let (total, samples, bin_h, bin_w) =
                bin_sum(plane, roi[k], p, q, PH, PW, spatial_scale, sampling_ratio, true, usable[k]);
            let count[] = if !usable[k] { 1 } else if sampling_ratio > 0 { samples } else { ceil(bin_h) * ceil(bin_w) };
            total / count
        };
    }

    /// The mean of the pixels in each bin, as in torchvision's `ps_roi_pool`: each bin reads a channel of its own.
    ///
    /// An empty bin gives 0, and so does a box that is not finite.
    #[grad(input)]
    pub fn ps_roi_pool<T: Float, B: Element>(
        /// The feature maps, where bin (p, q) of output channel c reads channel (c * PH + p) * PW + q.
        input: T[N, C, H, W],
        /// Each box as (image index, x1, y1, x2, y2).
        rois: B[K, 5],
        /// The bins down and across a box.
        output_size: [PH, PW],
        /// From the boxes' coordinates to the feature maps'.
        spatial_scale: Wide<T> = 1.0,
        /// Whether bins reach the last row and column. In torchvision those of the backward do, but not the forward's.
        whole_map: bool = false,
    ) -> T[K, C / (PH * PW), PH, PW] {
        require(C % (PH * PW) == 0, "`input` has {} channels, which is no multiple of {} x {} bins", C, PH, PW);
        require(is_finite(spatial_scale), "`spatial_scale` is {}, but must be finite", spatial_scale);
        let roi[k, n] = rois[k, n] as Wide<T> * spatial_scale;
        let finite[k] = is_finite_box(roi[k]);
        let usable[k] = finite[k] && is_image(rois[k, 0], N);
        require[k](usable[k] || !finite[k], "row {} of `rois` has image index {}, outside 0..{}", k, rois[k, 0], N);

        let (height, width) = if whole_map { (H, W) } else { (max(H - 1, 0), max(W - 1, 0)) };
        let (top[k, p in 0..PH], rows[k, p]) = span(roi[k, 2], roi[k, 4], 0, p, PH, height, usable[k]);
        let (left[k, q in 0..PW], cols[k, q]) = span(roi[k, 1], roi[k, 3], 0, q, PW, width, usable[k]);
        let pixel[k, c in 0..C / (PH * PW), p, q, i in 0..rows[k, p], j in 0..cols[k, q]] =
            input[rois[k, 0] as i64, (c * PH + p) * PW + q, top[k, p] + i, left[k, q] + j];
        out[k, c, p, q] = sum(i, j => pixel[k, c, p, q, i, j]) / max(rows[k, p] * cols[k, q], 1);
    }
}
