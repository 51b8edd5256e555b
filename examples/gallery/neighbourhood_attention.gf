/// Where the window around a position starts. At an edge it moves inwards, and keeps its size.
fn start(at, size, window) { clamp(at - window / 2, 0, size - window) }

/// Each pixel attends to the K x K pixels around it.
#[grad(q, k, v)]
fn neighbourhood_attention<T: Float>(q: T[N, H, W, D], k: T[N, H, W, D], v: T[N, H, W, D], K: Size) -> T[N, H, W, D] {
    require(K <= min(H, W), "a window of {} is larger than the image", K);
    let score[n, y, x, i in 0..K, j in 0..K] =
        sum(d => q[n, y, x, d] * k[n, start(y, H, K) + i, start(x, W, K) + j, d]) / sqrt(D);
    let top[n, y, x] = detach(max(i, j => score[n, y, x, i, j]));
    let odds[n, y, x, i, j] = exp(score[n, y, x, i, j] - top[n, y, x]);
    let share[n, y, x, i, j] = odds[n, y, x, i, j] / sum(a, b => odds[n, y, x, a, b]);
    out[n, y, x, d] = sum(i, j => share[n, y, x, i, j] * v[n, start(y, H, K) + i, start(x, W, K) + j, d]);
}
