// Helpers for cubic interpolation, which any kernel can `use`.

/// The Catmull-Rom weight of a sample at a signed `distance` of at most 2.
fn cubic_weight(distance) {
    let d = if distance < 0 { -distance } else { distance };
    if d <= 1 { (1.5 * d - 2.5) * d * d + 1 } else { ((2.5 - 0.5 * d) * d - 4) * d + 2 }
}

/// The index and weight of tap 0, 1, 2 or 3 at `x`, on an axis of `size` with the ends repeated.
fn cubic_tap(x, size, tap) {
    let position = floor(x) + (tap - 1);
    (clamp(position as i64, 0, size - 1), cubic_weight(x - position))
}
