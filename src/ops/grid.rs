//! Sampling at points that a tensor gives.

crate::kernel! {
    use std::sampling;

    /// The padding that two flags choose.
    fn padding(border, reflection) {
        require(!(border && reflection), "`border` and `reflection` exclude each other");
        if reflection { Padding::Reflection } else if border { Padding::Border } else { Padding::Zeros }
    }

    /// From -1..1 to pixels, and then padded.
    fn located(at, size, padding, align_corners) {
        pad(unnormalize(at, size, align_corners), size, padding, align_corners)
    }

    /// NaN for a coordinate that is not finite, and else 0.
    ///
    /// Their product is the sample of a point that has no place in pixels. That is 0 if the point is only far out. If it
    /// is not finite, the sample and the point's gradient are NaN as in PyTorch, and the input gets no gradient.
    fn flaw(at) {
        at - at
    }

    /// Blends four pixels at each point, as PyTorch's `grid_sample` does.
    #[grad(input, grid)]
    pub fn grid_sample<T: Float, G: Float>(
        /// What to sample.
        input: T[N, C, H, W],
        /// Each point as (x, y), from -1 at the start of an axis to 1 at its end.
        grid: G[N, OH, OW, 2],
        /// Whether the edges repeat outside. With neither this nor `reflection`, there are zeros.
        border: bool = false,
        /// Whether the input is mirrored outside.
        reflection: bool = false,
        /// Whether -1 and 1 are the centres of the outer pixels, and not their edges.
        align_corners: bool = false,
    ) -> T[N, C, OH, OW] {
        let outside = padding(border, reflection);
        out[n, c, p, q] = {
            let x = located(grid[n, p, q, 0] as Wide<T>, W, outside, align_corners);
            let y = located(grid[n, p, q, 1] as Wide<T>, H, outside, align_corners);
            let stray = flaw(grid[n, p, q, 0]) * flaw(grid[n, p, q, 1]);
            if is_finite(x) && is_finite(y) { linear_2d(input[n, c], y, x) } else { stray as Wide<T> }
        };
    }

    /// `grid_sample` of the nearest pixel.
    #[grad(input)]
    pub fn grid_sample_nearest<T: Float, G: Float>(
        /// What to sample.
        input: T[N, C, H, W],
        /// Each point as (x, y), from -1 at the start of an axis to 1 at its end.
        grid: G[N, OH, OW, 2],
        /// Whether the edges repeat outside. With neither this nor `reflection`, there are zeros.
        border: bool = false,
        /// Whether the input is mirrored outside.
        reflection: bool = false,
        /// Whether -1 and 1 are the centres of the outer pixels, and not their edges.
        align_corners: bool = false,
    ) -> T[N, C, OH, OW] {
        let outside = padding(border, reflection);
        out[n, c, p, q] = {
            let x = located(grid[n, p, q, 0] as Wide<T>, W, outside, align_corners);
            let y = located(grid[n, p, q, 1] as Wide<T>, H, outside, align_corners);
            nearest_2d(input[n, c], y, x)
        };
    }

    /// `grid_sample` by cubic convolution of sixteen pixels.
    #[grad(input, grid)]
    pub fn grid_sample_bicubic<T: Float, G: Float>(
        /// What to sample.
        input: T[N, C, H, W],
        /// Each point as (x, y), from -1 at the start of an axis to 1 at its end.
        grid: G[N, OH, OW, 2],
        /// Whether the edges repeat outside. With neither this nor `reflection`, there are zeros.
        border: bool = false,
        /// Whether the input is mirrored outside.
        reflection: bool = false,
        /// Whether -1 and 1 are the centres of the outer pixels, and not their edges.
        align_corners: bool = false,
    ) -> T[N, C, OH, OW] {
        let outside = padding(border, reflection);
        out[n, c, p, q] = {
            let x = unnormalize(grid[n, p, q, 0] as Wide<T>, W, align_corners);
            let y = unnormalize(grid[n, p, q, 1] as Wide<T>, H, align_corners);
            let stray = flaw(grid[n, p, q, 0]) + flaw(grid[n, p, q, 1]);
            let blend = cubic_2d(input[n, c], y, x, outside, align_corners);
            if is_finite(x) && is_finite(y) { blend } else { (stray * stray) as Wide<T> }
        };
    }

    /// `grid_sample` of a volume, which blends eight voxels.
    #[grad(input, grid)]
    pub fn grid_sample_3d<T: Float, G: Float>(
        /// What to sample.
        input: T[N, C, D, H, W],
        /// Each point as (x, y, z), from -1 at the start of an axis to 1 at its end.
        grid: G[N, OD, OH, OW, 3],
        /// Whether the edges repeat outside. With neither this nor `reflection`, there are zeros.
        border: bool = false,
        /// Whether the input is mirrored outside.
        reflection: bool = false,
        /// Whether -1 and 1 are the centres of the outer pixels, and not their edges.
        align_corners: bool = false,
    ) -> T[N, C, OD, OH, OW] {
        let outside = padding(border, reflection);
        out[n, c, r, p, q] = {
            let x = located(grid[n, r, p, q, 0] as Wide<T>, W, outside, align_corners);
            let y = located(grid[n, r, p, q, 1] as Wide<T>, H, outside, align_corners);
            let z = located(grid[n, r, p, q, 2] as Wide<T>, D, outside, align_corners);
            let stray = flaw(grid[n, r, p, q, 0]) * flaw(grid[n, r, p, q, 1]) * flaw(grid[n, r, p, q, 2]);
            if is_finite(x) && is_finite(y) && is_finite(z) { linear_3d(input[n, c], z, y, x) } else { stray as Wide<T> }
        };
    }

    /// `grid_sample_3d` of the nearest voxel.
    #[grad(input)]
    pub fn grid_sample_3d_nearest<T: Float, G: Float>(
        /// What to sample.
        input: T[N, C, D, H, W],
        /// Each point as (x, y, z), from -1 at the start of an axis to 1 at its end.
        grid: G[N, OD, OH, OW, 3],
        /// Whether the edges repeat outside. With neither this nor `reflection`, there are zeros.
        border: bool = false,
        /// Whether the input is mirrored outside.
        reflection: bool = false,
        /// Whether -1 and 1 are the centres of the outer pixels, and not their edges.
        align_corners: bool = false,
    ) -> T[N, C, OD, OH, OW] {
        let outside = padding(border, reflection);
        out[n, c, r, p, q] = {
            let x = located(grid[n, r, p, q, 0] as Wide<T>, W, outside, align_corners);
            let y = located(grid[n, r, p, q, 1] as Wide<T>, H, outside, align_corners);
            let z = located(grid[n, r, p, q, 2] as Wide<T>, D, outside, align_corners);
            nearest_3d(input[n, c], z, y, x)
        };
    }

    /// Multi-scale deformable attention, as in Deformable DETR: a weighted sum of bilinear samples of several levels.
    ///
    /// A location or a weight that is not finite reaches the output.
    #[grad(value, sampling_locations, attention_weights)]
    pub fn ms_deform_attn<T: Float, G: Float, A: Float>(
        /// For each image, the pixels of all levels in a row, each with `D` channels for each of `M` heads.
        value: T[N, S, M, D],
        /// The (height, width) of each level.
        spatial_shapes: i64[L, 2],
        /// Where each level starts among the pixels.
        level_start_index: i64[L],
        /// For each query, head and level, `P` points as (x, y), from 0 at one edge to 1 at the other.
        sampling_locations: G[N, Q, M, L, P, 2],
        /// The weight of each point.
        attention_weights: A[N, Q, M, L, P],
    ) -> T[N, Q, M, D] {
        let (height[l], width[l], start[l]) = (spatial_shapes[l, 0], spatial_shapes[l, 1], level_start_index[l]);
        require[l](
            // The product of floats rules out one of integers that wraps.
            min(min(height[l], width[l]), start[l]) >= 0 && height[l] as f32 * width[l] < 1e18
                && height[l] * width[l] <= S - start[l],
            "level {} has {} x {} pixels from position {}, but `value` has {}", l, height[l], width[l], start[l], S
        );
        out[n, q, m, d] = sum(l, p => {
            let x = sampling_locations[n, q, m, l, p, 0] as Wide<T> * width[l] - 0.5;
            let y = sampling_locations[n, q, m, l, p, 1] as Wide<T> * height[l] - 0.5;
            let attention = attention_weights[n, q, m, l, p] as Wide<T>;
            let blend = sum(a in 0..2, b in 0..2 => {
                let (row, down) = linear(y, a);
                let (column, across) = linear(x, b);
                let is_inside = (row >= 0 && row < height[l]) && (column >= 0 && column < width[l]);
                let pixel = if is_inside { start[l] + row * width[l] + column } else { -1 };
                attention * (down * across) * value[n, pixel, m, d]
            });
            let stray = flaw(sampling_locations[n, q, m, l, p, 0]) * flaw(sampling_locations[n, q, m, l, p, 1]);
            if is_finite(x) && is_finite(y) { blend } else { attention * stray as Wide<T> }
        });
    }
}
