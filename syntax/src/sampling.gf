// `use std::sampling;`: interpolation, with the arithmetic and the padding modes of PyTorch's `grid_sample`.
//
// Positions are in pixels: the centre of pixel `i` is at `i`. A *tap* is the index and the weight of one pixel along
// one axis. With `Padding::Zeros` its index may be outside, where a read gives zero and a write is dropped.

/// What lies outside a tensor.
enum Padding {
    /// Zeros.
    Zeros,
    /// The nearest element, repeated.
    Border,
    /// The tensor, mirrored.
    Reflection,
}

/// From -1..1 to pixels. Those two are the centres of the outer pixels if `align_corners`, and else their edges.
fn unnormalize(x, size, align_corners = false) {
    if align_corners { (x + 1) / 2 * (size - 1) } else { ((x + 1) * size - 1) / 2 }
}

/// A position, brought inside if the edges repeat or mirror. Then NaN gives 0, and no gradient passes at an edge.
///
/// The mirrors stand at the centres of the outer pixels if `align_corners`, and else at their edges.
fn pad(x, size, padding, align_corners = false) {
    // The last branch gives the edge the type of `x`.
    let edge = if align_corners { 0.0 } else if true { -0.5 } else { x };
    let period = 2 * if align_corners { size - 1 } else { size };
    let phase = abs(x - edge) - floor(abs(x - edge) / period) * period;
    let mirrored = edge + if phase > period - phase { period - phase } else { phase };
    let x = if padding == Padding::Reflection { mirrored } else { x };
    if padding != Padding::Zeros { if x > 0 { if x < size - 1 { x } else { size - 1 } } else { 0 } } else { x }
}

/// The index of the nearest pixel, with ties going to the even one. It is outside for NaN, unless that is padded.
fn nearest(x, size = 0, padding = Padding::Zeros, align_corners = false) {
    let x = pad(x, size, padding, align_corners);
    if x == x { round(x) as i64 } else { -1 }
}

/// Tap 0 or 1 of linear interpolation.
fn linear(x, tap, size = 0, padding = Padding::Zeros, align_corners = false) {
    let x = pad(x, size, padding, align_corners);
    (floor(x) as i64 + tap, if tap == 0 { 1 - (x - floor(x)) } else { x - floor(x) })
}

/// Tap 0, 1, 2 or 3 of cubic convolution, with a = -0.75. Each tap is padded by itself.
fn cubic(x, tap, size = 0, padding = Padding::Zeros, align_corners = false) {
    let d = if tap < 2 { (x - floor(x)) + (1 - tap) } else { (1 - (x - floor(x))) + (tap - 2) };
    let weight = if tap == 1 || tap == 2 { (1.25 * d - 2.25) * d * d + 1 } else { ((-0.75 * d + 3.75) * d - 6) * d + 3 };
    (pad(floor(x) + (tap - 1), size, padding, align_corners) as i64, weight)
}

fn nearest_1d(line[W], x, padding = Padding::Zeros, align_corners = false) {
    let column = nearest(x, W, padding, align_corners);
    line[column]
}

fn nearest_2d(plane[H, W], y, x, padding = Padding::Zeros, align_corners = false) {
    let row = nearest(y, H, padding, align_corners);
    let column = nearest(x, W, padding, align_corners);
    plane[row, column]
}

fn nearest_3d(volume[D, H, W], z, y, x, padding = Padding::Zeros, align_corners = false) {
    let layer = nearest(z, D, padding, align_corners);
    let row = nearest(y, H, padding, align_corners);
    let column = nearest(x, W, padding, align_corners);
    volume[layer, row, column]
}

fn linear_1d(line[W], x, padding = Padding::Zeros, align_corners = false) {
    sum(b in 0..2 => {
        let (column, across) = linear(x, b, W, padding, align_corners);
        across * line[column]
    })
}

fn linear_2d(plane[H, W], y, x, padding = Padding::Zeros, align_corners = false) {
    sum(a in 0..2, b in 0..2 => {
        let (row, down) = linear(y, a, H, padding, align_corners);
        let (column, across) = linear(x, b, W, padding, align_corners);
        down * across * plane[row, column]
    })
}

fn linear_3d(volume[D, H, W], z, y, x, padding = Padding::Zeros, align_corners = false) {
    sum(e in 0..2, a in 0..2, b in 0..2 => {
        let (layer, deep) = linear(z, e, D, padding, align_corners);
        let (row, down) = linear(y, a, H, padding, align_corners);
        let (column, across) = linear(x, b, W, padding, align_corners);
        deep * down * across * volume[layer, row, column]
    })
}

fn cubic_1d(line[W], x, padding = Padding::Zeros, align_corners = false) {
    sum(b in 0..4 => {
        let (column, across) = cubic(x, b, W, padding, align_corners);
        across * line[column]
    })
}

fn cubic_2d(plane[H, W], y, x, padding = Padding::Zeros, align_corners = false) {
    sum(a in 0..4, b in 0..4 => {
        let (row, down) = cubic(y, a, H, padding, align_corners);
        let (column, across) = cubic(x, b, W, padding, align_corners);
        down * across * plane[row, column]
    })
}

fn cubic_3d(volume[D, H, W], z, y, x, padding = Padding::Zeros, align_corners = false) {
    sum(e in 0..4, a in 0..4, b in 0..4 => {
        let (layer, deep) = cubic(z, e, D, padding, align_corners);
        let (row, down) = cubic(y, a, H, padding, align_corners);
        let (column, across) = cubic(x, b, W, padding, align_corners);
        deep * down * across * volume[layer, row, column]
    })
}
