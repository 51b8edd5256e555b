//! PyTorch's pooling and padding of whole volumes. To most of these, an image is a volume of one layer.

crate::kernel! {
    /// An `f32` holds every whole number up to this.
    const WHOLE = 16777216;

    /// The first position and the length of bin `at` of `to`, on an axis of `from`.
    fn bin(at, from, to) {
        let first = at * from / to;
        (first, ((at + 1) * from + to - 1) / to - first)
    }

    /// The mean of each of a grid of bins that covers an image. It is also `interpolate`'s area mode.
    #[grad(input)]
    pub fn adaptive_avg_pool2d<T: Float>(
        /// What to pool.
        input: T[N, C, H, W],
        /// The bins along each axis.
        output_size: [OH, OW],
    ) -> T[N, C, OH, OW] {
        let (top[p in 0..OH], rows[p]) = bin(p, H, OH);
        let (left[q in 0..OW], cols[q]) = bin(q, W, OW);
        out[n, c, p, q] = sum(i in 0..rows[p], j in 0..cols[q] => {
            (1.0 / rows[p]) * (1.0 / cols[q]) * input[n, c, top[p] + i, left[q] + j]
        });
    }

    /// The mean of each of a grid of bins that covers a volume.
    #[grad(input)]
    pub fn adaptive_avg_pool3d<T: Float>(
        /// What to pool.
        input: T[N, C, D, H, W],
        /// The bins along each axis.
        output_size: [OD, OH, OW],
    ) -> T[N, C, OD, OH, OW] {
        let (front[r in 0..OD], layers[r]) = bin(r, D, OD);
        let (top[p in 0..OH], rows[p]) = bin(p, H, OH);
        let (left[q in 0..OW], cols[q]) = bin(q, W, OW);
        out[n, c, r, p, q] = sum(e in 0..layers[r], i in 0..rows[p], j in 0..cols[q] => {
            (1.0 / layers[r]) * (1.0 / rows[p]) * (1.0 / cols[q]) * input[n, c, front[r] + e, top[p] + i, left[q] + j]
        });
    }

    /// How many positions of a window count towards its mean.
    fn counted(first, length, size, padding, count_include_pad) {
        let margin = if count_include_pad { padding } else { 0 };
        max(min(first + length, size + margin) - max(first, -margin), 1)
    }

    /// The mean of each window.
    #[grad(input)]
    pub fn avg_pool<T: Float>(
        /// What to pool.
        input: T[N, C, D, H, W],
        /// The windows along each axis.
        output_size: [OD, OH, OW],
        /// The sides of a window.
        kernel_size: [KD, KH, KW],
        /// From one window to the next.
        stride: [SD, SH, SW],
        /// The zeros at both ends of each axis.
        padding: [PD, PH, PW],
        /// Whether those zeros count towards a mean.
        count_include_pad: bool = false,
        /// Unless it is 0, what each sum is divided by.
        divisor_override: i64 = 0,
    ) -> T[N, C, OD, OH, OW] {
        out[n, c, r, p, q] = {
            let (front, top, left) = (r * SD - PD, p * SH - PH, q * SW - PW);
            let count = counted(front, KD, D, PD, count_include_pad)
                * counted(top, KH, H, PH, count_include_pad)
                * counted(left, KW, W, PW, count_include_pad);
            let total = sum(e in 0..KD, i in 0..KH, j in 0..KW => input[n, c, front + e, top + i, left + j]);
            total / if divisor_override == 0 { count } else { divisor_override }
        };
    }

    /// Max pooling of any kind, once the maxima have been found. Its backward is that of them all.
    #[grad(input)]
    pub fn take_maxima<T: Float>(
        /// What to pool, with the pixels of each channel in a row.
        input: T[N, C, S],
        /// The pixel of each maximum.
        indices: i64[N, C, P, Q],
        /// Whether each pixel of a row has `Q` elements, as when channels are last. Each maximum is then from its own.
        interleaved: bool = false,
    ) -> T[N, C, P, Q] {
        out[n, c, p, q] = input[n, c, if interleaved { indices[n, c, p, q] * Q + q } else { indices[n, c, p, q] }];
    }

    /// Puts each value at its index, in a row of zeros. Of several with one index the last is kept, as on PyTorch's CPU.
    pub fn max_unpool<T: Float>(
        /// The maxima, with those of each channel in a row.
        input: T[N, C, K],
        /// Where each belongs.
        indices: i64[N, C, K],
        /// The elements of a channel of the result.
        size: Size,
    ) -> T[N, C, size] {
        require[n, c, k](
            indices[n, c, k] >= 0 && indices[n, c, k] < size,
            "Found an invalid max index: {} (output volumes are of size {})", indices[n, c, k], size
        );
        // The last `k` of each index, in two digits that an `f32` holds exactly. Usually the first takes no room.
        let high: f32[N, C, if K > WHOLE { size } else { 0 }];
        for n, c, k in 0..if K > WHOLE { K } else { 0 } {
            high[n, c, indices[n, c, k]] max= k / WHOLE;
        }
        let low: f32[N, C, size];
        for n, c, k {
            let is_late = K <= WHOLE || high[n, c, indices[n, c, k]] == k / WHOLE;
            low[n, c, indices[n, c, k]] max= if is_late { k % WHOLE + 1 } else { 0 };
        }
        out[n, c, s in 0..size] = input[n, c, high[n, c, s] as i64 * WHOLE + low[n, c, s] as i64 - 1];
    }

    /// The position inside an axis that one outside it shows.
    fn shown(at, size, reflection) {
        if reflection { size - 1 - abs(size - 1 - abs(at)) } else { clamp(at, 0, size - 1) }
    }

    /// Pads by repeating the edges, or by mirroring once about them.
    #[grad(input)]
    pub fn pad_edges<T: Float>(
        /// What to pad.
        input: T[N, C, D, H, W],
        /// The padded depth, height and width.
        size: [OD, OH, OW],
        /// The layers before the input's first. A negative number crops.
        front: i64 = 0,
        /// The same for rows.
        top: i64 = 0,
        /// The same for columns.
        left: i64 = 0,
        /// Whether to mirror.
        reflection: bool = false,
    ) -> T[N, C, OD, OH, OW] {
        out[n, c, r, p, q] =
            input[n, c, shown(r - front, D, reflection), shown(p - top, H, reflection), shown(q - left, W, reflection)];
    }
}
