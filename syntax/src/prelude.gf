// The helpers that every kernel can call. The compiler knows none of them by name.

/// False for NaN and the infinities.
fn is_finite(x) {
    x - x == 0
}

/// `x`, held to `low..=high`. NaN stays NaN, and the gradient passes at the bounds.
fn clamp(x, low, high) {
    if x < low { low } else if x > high { high } else { x }
}

/// The index and weight of tap 0 or 1 of linear interpolation at `x`, on an axis of `size` with the edges repeated.
fn linear_tap(x, size, tap) {
    let at = clamp(x, 0, size - 1);
    let low = at as i64;
    (min(low + tap, size - 1), if tap == 0 { 1 - (at - low) } else { at - low })
}

/// The blend of the four pixels around (`y`, `x`); zero outside [-1, H] x [-1, W], where nothing is read.
fn bilinear(plane[H, W], y, x) {
    sum(a in 0..2, b in 0..2 => {
        let (row, row_weight) = linear_tap(y, H, a);
        let (column, column_weight) = linear_tap(x, W, b);
        if y >= -1 && y <= H && x >= -1 && x <= W { row_weight * column_weight * plane[row, column] } else { 0 }
    })
}
