// What the ops on regions of interest share.

/// One side of a box cut into `n` bins: where it starts, the size of a bin, and the samples in a bin.
fn bins(low, high, n, scale, ratio, aligned, usable) {
    let offset = if aligned { 0.5 } else { 0.0 };
    let start = low * scale - offset;
    let size = (high * scale - offset) - start;
    let bin = if aligned { size } else { max(size, 1) } / n;
    (start, bin, samples(bin, n, ratio, usable))
}

/// The samples along one side of each of `n` bins.
fn samples(bin, n, ratio, usable) {
    if !usable || n == 0 { 0 } else if ratio > 0 { ratio } else { max(ceil(bin) as i64, 0) }
}

/// Where sample `i` of bin `p` lies.
fn position(start, bin, samples, p, i) {
    (start + p * bin) + (i + 0.5) * bin / samples
}

/// Whether the last four numbers of a row are.
fn is_finite_box(row[F]) {
    is_finite(row[F - 4]) && is_finite(row[F - 3]) && is_finite(row[F - 2]) && is_finite(row[F - 1])
}

/// Whether an image index is in a batch of `n`, once it is truncated.
fn is_image(index, n) {
    index > -1 && (index as i64) < n
}
