/// Lifts each pixel's features along its ray by the odds of each depth, and sums them in the cells that they reach.
/// The lifted features are never held. A cell of -1 is outside the grid.
#[grad(features, depth)]
fn voxel_pooling<T: Float>(features: T[P, C], depth: T[P, D], cell: i64[P, D], cells: Size) -> T[cells, C] {
    for p, d, c {
        out[cell[p, d], c] += depth[p, d] * features[p, c];
    }
}
