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

fn check_scale(scale) {
    require(is_finite(scale), "`spatial_scale` is {}, but must be finite", scale);
}

/// Whether row `k` of `rois` is pooled. One that is `finite` must have an `image` in the batch of `n`.
fn is_usable(finite, image, k, n) {
    let usable = finite && is_image(image, n);
    require(usable || !finite, "row {} of `rois` has image index {}, outside 0..{}", k, image, n);
    usable
}

/// Of the bilinear samples in bin (`p`, `q`) of the box that ends `roi`: their sum, their number, and the bin's sides.
fn bin_sum(plane[H, W], roi[F], p, q, PH, PW, scale, ratio, aligned, usable) {
    let (top[], bin_h[], rows[]) = bins(roi[F - 3], roi[F - 1], PH, scale, ratio, aligned, usable);
    let (left[], bin_w[], cols[]) = bins(roi[F - 4], roi[F - 2], PW, scale, ratio, aligned, usable);
    let y[i in 0..rows] = position(top, bin_h, rows, p, i);
    let x[j in 0..cols] = position(left, bin_w, cols, q, j);
    let sample[i, j] = bilinear(plane, y[i], x[j]);
    (sum(i, j => sample[i, j]), rows * cols, bin_h, bin_w)
}

/// One element of `roi_align`.
fn bin_mean(plane[H, W], roi[F], p, q, PH, PW, scale, ratio, aligned, usable) {
    let (total, count, height, width) = bin_sum(plane, roi, p, q, PH, PW, scale, ratio, aligned, usable);
    total / max(count, 1)
}
