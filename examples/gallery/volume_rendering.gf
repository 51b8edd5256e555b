use std::sampling;

/// Marches each ray through a grid of voxels, and composites what it meets from front to back.
/// A position is `(x, y, z)`, in voxels.
#[grad(opacity, colour)]
fn volume_rendering<T: Float>(
    opacity: T[D, H, W], colour: T[C, D, H, W], origin: T[R, 3], stride: T[R, 3], steps: Size,
) -> T[R, C] {
    let at[r, i in 0..steps, a] = origin[r, a] + i * stride[r, a];
    let alpha[r, i] = linear_3d(opacity, at[r, i, 2], at[r, i, 1], at[r, i, 0]);
    let weight[r, i] = alpha[r, i] * prod(j in 0..i => 1 - alpha[r, j]);
    out[r, c] = sum(i => weight[r, i] * linear_3d(colour[c], at[r, i, 2], at[r, i, 1], at[r, i, 0]));
}
