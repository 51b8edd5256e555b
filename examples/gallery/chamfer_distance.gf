/// The mean squared distance from each point of one cloud to the nearest of the other, both ways.
/// The matrix of distances is never held, and the backward reuses the neighbours that the forward found.
#[grad(a, b)]
fn chamfer_distance<T: Float>(a: T[B, N, 3], b: T[B, M, 3]) -> T[B] {
    let distance[s, n, m] = sum(i => { let d = a[s, n, i] - b[s, m, i]; d * d });
    out[s] = sum(n => min(m => distance[s, n, m])) / N + sum(m => min(n => distance[s, n, m])) / M;
}
