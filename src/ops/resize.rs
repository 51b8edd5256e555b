//! Resizing of masks and images, into a box or a canvas.

crate::kernel! {
    use std::sampling;

    /// Where position `at` of `to` lies among `from`, with pixel centres aligned: between two, and how far along.
    fn source(at, from, to) {
        let x = max((from * 1.0) / to * (at + 0.5) - 0.5, 0);
        let low = min(x as i64, from - 1);
        (low, min(low + 1, from - 1), min(x - low, 1))
    }

    /// The blend of four pixels of a plane that has `margin` zeros around it.
    fn blend(plane[H, W], margin, rows, columns) {
        let (top, bottom, down) = rows;
        let (left, right, across) = columns;
        let upper = (1 - across) * plane[top - margin, left - margin] + across * plane[top - margin, right - margin];
        let lower = (1 - across) * plane[bottom - margin, left - margin] + across * plane[bottom - margin, right - margin];
        (1 - down) * upper + down * lower
    }

    /// The first and last pixel of one side of a box that has grown about its centre; none, unless it is finite.
    fn grown(low, high, scale) {
        let half = round_like(round_like(high - low, low) * 0.5 * scale, low);
        let centre = round_like(high + low, low) * 0.5;
        let (first, last) = (round_like(centre - half, low), round_like(centre + half, low));
        if is_finite(first) && is_finite(last) { (first as i64, last as i64) } else { (0, -1) }
    }

    /// One pixel of a padded mask that has been stretched over its box.
    fn pasted(mask[MH, MW], corners[F], scale, padding, y, x) {
        let (top, bottom) = grown(corners[1], corners[3], scale);
        let (left, right) = grown(corners[0], corners[2], scale);
        let rows = source(y - top, MH + 2 * padding, bottom - top + 1);
        let columns = source(x - left, MW + 2 * padding, right - left + 1);
        if (y >= top && y <= bottom) && (x >= left && x <= right) { blend(mask, padding, rows, columns) } else { 0 }
    }

    /// Stretches each mask over its box in an image of zeros, as torchvision's `paste_masks_in_image` does.
    ///
    /// A box that is outside the image, or not finite, gives zeros.
    #[grad(masks)]
    pub fn paste_masks<T: Float, B: Element>(
        /// A square of probabilities for each box.
        masks: T[K, 1, M, M],
        /// Each box as (x1, y1, x2, y2).
        boxes: B[K, 4],
        /// The image's height and width.
        img_shape: [H, W],
        /// The zeros around each mask. Its box grows to match.
        padding: i64 = 1,
    ) -> T[K, 1, H, W] {
        require(padding >= 0, "`padding` is {}, but may not be negative", padding);
        let scale = ((M + 2 * padding) as f64 / M) as Wide<B>;
        let image[k, c, y in 0..H, x in 0..W] = pasted(masks[k, c], boxes[k], scale, padding, y, x);
        out[k, c, y, x] = image[k, c, y, x];
    }

    /// Whether each pixel of `paste_masks` is above a threshold. The image of floats is never held.
    pub fn paste_binary_masks<T: Float, B: Element>(
        /// A square of probabilities for each box.
        masks: T[K, 1, M, M],
        /// Each box as (x1, y1, x2, y2).
        boxes: B[K, 4],
        /// The image's height and width.
        img_shape: [H, W],
        /// The zeros around each mask. Its box grows to match.
        padding: i64 = 1,
        /// The probability that a pixel must exceed.
        threshold: Wide<T> = 0.5,
    ) -> bool[K, 1, H, W] {
        require(padding >= 0, "`padding` is {}, but may not be negative", padding);
        let scale = ((M + 2 * padding) as f64 / M) as Wide<B>;
        let image[k, c, y in 0..H, x in 0..W] = pasted(masks[k, c], boxes[k], scale, padding, y, x);
        out[k, c, y, x] = round_like(image[k, c, y, x], masks) > round_like(threshold, masks);
    }

    /// Where the centre of pixel `at` lies on one side of a box, from -1 to 1. If it is cropped away, infinitely far.
    fn across_box(at, low, high, crop) {
        let is_near = at >= floor(low) - 1 && at < ceil(high) + 1;
        if is_near || !crop { (at + 0.5 - low) / round_like(high - low, low) * 2 - 1 } else { INFINITY }
    }

    /// Samples each mask at the centre of each pixel of an image, as detectron2's `paste_masks_in_image` does.
    ///
    /// Gives whether the sample reaches the threshold. A box with no area gives false.
    pub fn paste_aligned_masks<T: Float, B: Element>(
        /// The probabilities for each box, with zeros around them.
        masks: T[K, MH, MW],
        /// Each box as (x1, y1, x2, y2).
        boxes: B[K, 4],
        /// The image's height and width.
        image_shape: [H, W],
        /// The probability that a pixel must reach.
        threshold: Wide<T> = 0.5,
        /// Whether only the pixels under a box or next to it are sampled, as detectron2 does on the CPU.
        crop: bool = false,
    ) -> bool[K, H, W] {
        let down[k, y in 0..H] = across_box(y as Wide<B>, boxes[k, 1], boxes[k, 3], crop) as Wide<T>;
        let across[k, x in 0..W] = across_box(x as Wide<B>, boxes[k, 0], boxes[k, 2], crop) as Wide<T>;
        out[k, y, x] = {
            let row = unnormalize(round_like(down[k, y], masks), MH);
            let column = unnormalize(round_like(across[k, x], masks), MW);
            let is_inside = (row > -1 && row < MH) && (column > -1 && column < MW);
            // Outside, a position that is not finite gives NaN, which reaches no threshold.
            let sample = if is_inside { round_like(linear_2d(masks[k], row, column), masks) } else { 0 * row * column };
            sample >= round_like(threshold, masks)
        };
    }

    /// The position among `from` that nearest-neighbour resizing takes for position `at` of `to`.
    fn nearest_source(at, from, to) {
        min((at * (from as f32 / to)) as i64, from - 1)
    }

    /// Resizes masks to their nearest pixels, with the bytes that torchvision's detectors give.
    pub fn resize_masks(
        /// The masks of one image.
        masks: u8[G, H, W],
        /// The new height and width.
        size: [OH, OW],
    ) -> u8[G, OH, OW] {
        out[g, y, x] = masks[g, nearest_source(y, H, OH), nearest_source(x, W, OW)];
    }

    /// Resizes each image bilinearly, normalises it, and puts it in the top left corner of a canvas of zeros.
    ///
    /// `mask` is true on the padding, as in DETR. Values are not rescaled: give `mean` and `std` in the images' units.
    #[grad(images)]
    pub fn resize_pad<E: Element>(
        /// Images of any sizes.
        images: [E[C, H[B], W[B]]; B],
        /// The new height of each image.
        heights: [i64; B],
        /// The new width of each image.
        widths: [i64; B],
        /// What to subtract from each channel.
        mean: [Wide<E>; C],
        /// What to divide each channel by.
        std: [Wide<E>; C],
        /// The height and width of the batch.
        canvas: [PH, PW],
    ) -> (batch: Wide<E>[B, C, PH, PW], mask: bool[B, PH, PW]) {
        require[b](H[b] > 0 && W[b] > 0, "image {} has no pixels", b);
        require[b](
            heights[b] > 0 && heights[b] <= PH && widths[b] > 0 && widths[b] <= PW,
            "image {} is to be {} x {}, which is empty or does not fit {} x {}", b, heights[b], widths[b], PH, PW
        );
        let resized[b, c, y in 0..PH, x in 0..PW] =
            blend(images[b, c], 0, source(y, H[b], heights[b]), source(x, W[b], widths[b]));
        batch[b, c, y, x] = if y < heights[b] && x < widths[b] { (resized[b, c, y, x] - mean[c]) / std[c] } else { 0 };
        mask[b, y, x] = y >= heights[b] || x >= widths[b];
    }
}
