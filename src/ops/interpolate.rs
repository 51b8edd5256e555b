//! Resizing of whole images and volumes, as PyTorch's `interpolate` does it.

crate::kernel! {
    /// The input pixels from one output pixel to the next. `given` counts only if it is positive.
    fn pitch(from, to, given, align_corners) {
        let between_corners = if to > 1 { (from - 1) * 1.0 / (to - 1) } else { 0.0 };
        if align_corners { between_corners } else if given > 0 { given } else { from * 1.0 / to }
    }

    /// Where output pixel `at` lies in the input.
    fn source(at, from, to, given, align_corners) {
        let pitch = pitch(from, to, given, align_corners);
        if align_corners { pitch * at } else { pitch * (at + 0.5) - 0.5 }
    }

    /// Keys' cubic at a distance of `d`, whose slope at 1 is `a`.
    fn keys(d, a) {
        if d < 1 { ((a + 2) * d - (a + 3)) * d * d + 1 } else if d < 2 { ((a * d - 5 * a) * d + 8 * a) * d - 4 * a } else { 0 }
    }

    /// The index and weight of one of the four taps of cubic convolution, with the edges repeated.
    fn cubic_tap(at, size, tap) {
        let low = min(floor(at) as i64, size - 1);
        (clamp(low + tap - 1, 0, size - 1), keys(abs(min(at - low, 1) - (tap - 1)), -0.75))
    }

    /// Resizes images by blending four pixels.
    #[grad(input)]
    pub fn interpolate_bilinear<T: Float>(
        /// What to resize.
        input: T[N, C, H, W],
        /// The new height and width.
        size: [OH, OW],
        /// Whether the centres of the outer pixels stay in place, and not their edges.
        align_corners: bool = false,
        /// If positive, one over the scale factor of the height. Otherwise that comes from the sizes.
        pitch_y: Wide<T> = 0.0,
        /// The same for the width.
        pitch_x: Wide<T> = 0.0,
    ) -> T[N, C, OH, OW] {
        out[n, c, p, q] = sum(a in 0..2, b in 0..2 => {
            let (row, down) = linear_tap(source(p, H, OH, pitch_y, align_corners), H, a);
            let (column, across) = linear_tap(source(q, W, OW, pitch_x, align_corners), W, b);
            down * across * input[n, c, row, column]
        });
    }

    /// Resizes images by cubic convolution of sixteen pixels.
    #[grad(input)]
    pub fn interpolate_bicubic<T: Float>(
        /// What to resize.
        input: T[N, C, H, W],
        /// The new height and width.
        size: [OH, OW],
        /// Whether the centres of the outer pixels stay in place, and not their edges.
        align_corners: bool = false,
        /// If positive, one over the scale factor of the height. Otherwise that comes from the sizes.
        pitch_y: Wide<T> = 0.0,
        /// The same for the width.
        pitch_x: Wide<T> = 0.0,
    ) -> T[N, C, OH, OW] {
        out[n, c, p, q] = sum(a in 0..4, b in 0..4 => {
            let (row, down) = cubic_tap(source(p, H, OH, pitch_y, align_corners), H, a);
            let (column, across) = cubic_tap(source(q, W, OW, pitch_x, align_corners), W, b);
            down * across * input[n, c, row, column]
        });
    }

    /// Resizes volumes by blending eight voxels.
    #[grad(input)]
    pub fn interpolate_trilinear<T: Float>(
        /// What to resize.
        input: T[N, C, D, H, W],
        /// The new depth, height and width.
        size: [OD, OH, OW],
        /// Whether the centres of the outer voxels stay in place, and not their edges.
        align_corners: bool = false,
        /// If positive, one over the scale factor of the depth. Otherwise that comes from the sizes.
        pitch_z: Wide<T> = 0.0,
        /// The same for the height.
        pitch_y: Wide<T> = 0.0,
        /// The same for the width.
        pitch_x: Wide<T> = 0.0,
    ) -> T[N, C, OD, OH, OW] {
        out[n, c, r, p, q] = sum(e in 0..2, a in 0..2, b in 0..2 => {
            let (layer, deep) = linear_tap(source(r, D, OD, pitch_z, align_corners), D, e);
            let (row, down) = linear_tap(source(p, H, OH, pitch_y, align_corners), H, a);
            let (column, across) = linear_tap(source(q, W, OW, pitch_x, align_corners), W, b);
            deep * down * across * input[n, c, layer, row, column]
        });
    }

    /// The first input pixel under the filter of output pixel `at`, and how many are under it.
    fn support(at, size, pitch, cubic) {
        let (centre, radius) = (pitch * (at + 0.5), max(pitch, 1) * if cubic { 2 } else { 1 });
        let first = clamp((centre - radius + 0.5) as i64, 0, size);
        (first, clamp((centre + radius + 0.5) as i64, first, size) - first)
    }

    /// That filter at an input pixel, before its weights are made to add up to 1.
    fn filter(pixel, at, pitch, cubic) {
        let distance = abs((pixel - pitch * (at + 0.5) + 0.5) * (1 / max(pitch, 1)));
        if cubic { keys(distance, -0.5) } else { max(1 - distance, 0) }
    }

    fn reciprocal(total) {
        if total == 0 { 1 } else { 1 / total }
    }

    /// Resizes images with a filter that widens as they shrink, as Pillow does.
    #[grad(input)]
    pub fn interpolate_antialiased<T: Float>(
        /// What to resize.
        input: T[N, C, H, W],
        /// The new height and width.
        size: [OH, OW],
        /// Whether the scale is that between the centres of the outer pixels.
        align_corners: bool = false,
        /// If positive, one over the scale factor of the height. Otherwise that comes from the sizes.
        pitch_y: Wide<T> = 0.0,
        /// The same for the width.
        pitch_x: Wide<T> = 0.0,
        /// Whether the filter is cubic, and not a triangle.
        cubic: bool = false,
    ) -> T[N, C, OH, OW] {
        let (tall, wide) = (pitch(H, OH, pitch_y, align_corners), pitch(W, OW, pitch_x, align_corners));
        let (top[p in 0..OH], rows[p]) = support(p, H, tall, cubic);
        let (left[q in 0..OW], cols[q]) = support(q, W, wide, cubic);
        let down[p in 0..OH] = reciprocal(sum(i in 0..rows[p] => filter(top[p] + i, p, tall, cubic)));
        let across[q in 0..OW] = reciprocal(sum(j in 0..cols[q] => filter(left[q] + j, q, wide, cubic)));
        out[n, c, p, q] = sum(i in 0..rows[p], j in 0..cols[q] => {
            let (row, column) = (top[p] + i, left[q] + j);
            (filter(row, p, tall, cubic) * down[p]) * (filter(column, q, wide, cubic) * across[q]) * input[n, c, row, column]
        });
    }
}
