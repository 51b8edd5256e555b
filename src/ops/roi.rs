//! Pooling of regions of interest.

crate::kernel! {
    /// One side of a box cut into `n` bins: where it starts, the size of a bin, and the samples in a bin.
    fn bins(low, high, n, scale, ratio, aligned, usable) {
        let offset = if aligned { 0.5 } else { 0.0 };
        let start = low * scale - offset;
        let size = (high * scale - offset) - start;
        let bin = if aligned { size } else { max(size, 1) } / n;
        (start, bin, if !usable || n == 0 { 0 } else if ratio > 0 { ratio } else { max(ceil(bin) as i64, 0) })
    }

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
        let roi[k, n] = rois[k, n] as Wide<T>;
        let finite[k] = is_finite(roi[k, 1]) && is_finite(roi[k, 2]) && is_finite(roi[k, 3]) && is_finite(roi[k, 4]);
        let usable[k] = finite[k] && rois[k, 0] >= 0 && rois[k, 0] < N;
        require[k](usable[k] || !finite[k], "row {} of `rois` has image index {}, outside 0..{}", k, rois[k, 0], N);

        let (top[k], bin_h[k], rows[k]) = bins(roi[k, 2], roi[k, 4], PH, spatial_scale, sampling_ratio, aligned, usable[k]);
        let (left[k], bin_w[k], cols[k]) = bins(roi[k, 1], roi[k, 3], PW, spatial_scale, sampling_ratio, aligned, usable[k]);
        let y[k, p in 0..PH, i in 0..rows[k]] = (top[k] + p * bin_h[k]) + (i + 0.5) * bin_h[k] / rows[k];
        let x[k, q in 0..PW, j in 0..cols[k]] = (left[k] + q * bin_w[k]) + (j + 0.5) * bin_w[k] / cols[k];
        let sample[k, c, p, q, i, j] = bilinear(input[rois[k, 0] as i64, c], y[k, p, i], x[k, q, j]);
        out[k, c, p, q] = sum(i, j => sample[k, c, p, q, i, j]) / max(rows[k] * cols[k], 1);
    }
}
