//! The kernels that more than one module tests.

/// Four taps along each of two axes.
pub const BICUBIC: &str = "
    fn cubic(d) {
        let d = abs(d);
        if d <= 1 { (1.25 * d - 2.25) * d * d + 1 } else { ((-0.75 * d + 3.75) * d - 6) * d + 3 }
    }
    fn tap(at, size, n) {
        let index = floor(at) as i64 + n - 1;
        (clamp(index, 0, size - 1), cubic(at - index))
    }
    #[grad(x)]
    fn bicubic<T: Float>(x: T[N, C, H, W], size: [OH, OW]) -> T[N, C, OH, OW] {
        let (row[p in 0..OH, a in 0..4], down[p, a]) = tap((p + 0.5) * H / OH - 0.5, H, a);
        let (column[q in 0..OW, b in 0..4], across[q, b]) = tap((q + 0.5) * W / OW - 0.5, W, b);
        out[n, c, p, q] = sum(a, b => down[p, a] * across[q, b] * x[n, c, row[p, a], column[q, b]]);
    }";

/// Means of the bins of some segments, whose lengths depend on the data.
pub const POOL_1D: &str = "
    #[grad(x)]
    fn pool<T: Float>(x: T[C, L], segments: i64[K, 2], P: Size) -> T[K, C, P] {
        let width[k] = (segments[k, 1] + P - 1) / P;
        out[k, c, p] = sum(i in 0..width[k] => x[c, segments[k, 0] + p * width[k] + i]) / max(width[k], 1);
    }";

/// Two taps along each of three axes.
pub const TRILINEAR: &str = "
    #[grad(x)]
    fn trilinear<T: Float>(x: T[C, D, H, W], corners: T[K, 3]) -> T[K, C, 2, 3, 2] {
        out[k, c, r, p, q] = sum(a in 0..2, b in 0..2, e in 0..2 => {
            let (z, wz) = linear_tap(corners[k, 0] + r * 0.7, D, a);
            let (y, wy) = linear_tap(corners[k, 1] + p * 0.6, H, b);
            let (u, wu) = linear_tap(corners[k, 2] + q * 1.3, W, e);
            wz * wy * wu * x[c, z, y, u]
        });
    }";

/// Each anchor's best interval, kept if they overlap enough or no other anchor suits some interval better.
pub const MATCHER: &str = "
    #[grad(anchors)]
    fn matcher<T: Float>(truth: T[M, 2], anchors: T[N, 2], least: Wide<T> = 0.5) -> (label: i64[N], best: T[N]) {
        let overlap[m, n] = max(min(truth[m, 1], anchors[n, 1]) - max(truth[m, 0], anchors[n, 0]), 0);
        let top[m] = max(n => overlap[m, n]);
        let value[n] = max(m => overlap[m, n]);
        label[n] = if value[n] >= least || any(m => overlap[m, n] == top[m]) { argmax(m => overlap[m, n]) } else { -1 };
        best[n] = value[n];
    }";
