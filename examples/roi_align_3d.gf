// roi_align of volumes, such as CT scans or video. It is no part of the library.

/// Where sample `i` of `samples` lies in bin `p` of `n`, on the side of a box from `low` to `high`.
fn position(low, high, n, p, samples, i) {
    low - 0.5 + (p + (i + 0.5) / samples) * ((high - low) / n)
}

/// Averages trilinear samples of each box over a grid of bins.
#[grad(input)]
fn roi_align_3d<T: Float>(
    input: T[N, C, D, H, W],
    /// Each box as (image index, x1, y1, z1, x2, y2, z2).
    rois: Wide<T>[K, 7],
    output_size: [PD, PH, PW],
    /// The samples along each side of a bin.
    samples: i64 = 2,
) -> T[K, C, PD, PH, PW] {
    require(samples > 0, "`samples` is {}, but must be positive", samples);
    let (layer[k, r in 0..PD, h in 0..samples, e in 0..2], wz[k, r, h, e]) =
        linear_tap(position(rois[k, 3], rois[k, 6], PD, r, samples, h), D, e);
    let (row[k, p in 0..PH, i in 0..samples, a in 0..2], wy[k, p, i, a]) =
        linear_tap(position(rois[k, 2], rois[k, 5], PH, p, samples, i), H, a);
    let (column[k, q in 0..PW, j in 0..samples, b in 0..2], wx[k, q, j, b]) =
        linear_tap(position(rois[k, 1], rois[k, 4], PW, q, samples, j), W, b);
    out[k, c, r, p, q] = sum(h, e, i, a, j, b =>
        wz[k, r, h, e] * wy[k, p, i, a] * wx[k, q, j, b]
            * input[rois[k, 0] as i64, c, layer[k, r, h, e], row[k, p, i, a], column[k, q, j, b]]
    ) / (samples * samples * samples);
}
