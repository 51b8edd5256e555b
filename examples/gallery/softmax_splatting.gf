/// Moves each pixel along its flow. Where several land together, the softmax of their importance blends them.
#[grad(image, flow, importance)]
fn softmax_splatting<T: Float>(image: T[N, C, H, W], flow: T[N, 2, H, W], importance: T[N, H, W]) -> T[N, C, H, W] {
    // The last channel sums the weights.
    let total: [N, C + 1, H, W];
    for n, c in 0..=C, y, x, a in 0..2, b in 0..2 {
        let (down, across) = (y + flow[n, 1, y, x], x + flow[n, 0, y, x]);
        let (row, column) = (floor(down) as i64 + a, floor(across) as i64 + b);
        let share = (1 - abs(down - row)) * (1 - abs(across - column));
        total[n, c, row, column] += share * exp(importance[n, y, x]) * if c < C { image[n, c, y, x] } else { 1 };
    }
    out[n, c, y, x] = total[n, c, y, x] / (total[n, C, y, x] + 1e-7);
}
