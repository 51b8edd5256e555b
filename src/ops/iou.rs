//! The overlap of every pair of boxes.

crate::kernel! {
    use std::boxes;

    fn in_format(row[F], is_xywh, is_cxcywh) {
        if is_xywh { xywh(row) } else if is_cxcywh { cxcywh(row) } else { xyxy(row) }
    }

    /// The (intersection, union) of two boxes, with 1 added to every side if `plus_one`.
    fn areas(a, b, plus_one) {
        // Adding -0 changes no bit.
        let more = if plus_one { 1.0 } else { -0.0 };
        let (width, height) = overlap(a, b);
        let (aw, ah) = sides(a);
        let (bw, bh) = sides(b);
        let shared = at_least_zero(width + more) * at_least_zero(height + more);
        (shared, ((aw + more) * (ah + more) + (bw + more) * (bh + more)) - shared)
    }

    /// The share of the hull that neither box covers.
    fn gap(a, b) {
        let (width, height) = hull(a, b);
        (width * height - union(a, b)) / (width * height)
    }

    /// The squared distance of the centres, over the squared diagonal of the hull.
    fn offset(a, b, eps) {
        let (width, height) = hull(a, b);
        let (ax, ay) = centre(a);
        let (bx, by) = centre(b);
        ((ax - bx) * (ax - bx) + (ay - by) * (ay - by)) / (width * width + height * height + eps)
    }

    /// The penalty for different aspect ratios. Its weight has no gradient.
    fn skew(a, b, eps) {
        let (aw, ah) = sides(a);
        let (bw, bh) = sides(b);
        let angle = atan(aw / ah) - atan(bw / bh);
        let penalty = 0.4052847345693511 * (angle * angle); // 4 / pi^2
        detach(penalty / (1 - iou(a, b) + penalty + eps)) * penalty
    }

    fn plain_iou(a[F], b[G], xywh, cxcywh, plus_one) {
        require(!(xywh && cxcywh), "`xywh` and `cxcywh` exclude each other");
        let (shared[], joint[]) = areas(in_format(a, xywh, cxcywh), in_format(b, xywh, cxcywh), plus_one);
        shared / joint
    }

    fn generalized_iou(a[F], b[G]) {
        let plain[] = iou(xyxy(a), xyxy(b));
        plain - gap(xyxy(a), xyxy(b))
    }

    /// Two boxes that are taken from `let`s, so that in half precision they round at no step.
    fn unrounded(first[F], second[G]) {
        let a[f] = first[f];
        let b[f] = second[f];
        (a, b)
    }

    fn distance_iou(first[F], second[G], eps) {
        let (a, b) = unrounded(first, second);
        let plain[] = iou(xyxy(a), xyxy(b));
        plain - offset(xyxy(a), xyxy(b), eps)
    }

    fn complete_iou(first[F], second[G], eps) {
        let (a, b) = unrounded(first, second);
        let distance[] = iou(xyxy(a), xyxy(b)) - offset(xyxy(a), xyxy(b), eps);
        distance - skew(xyxy(a), xyxy(b), eps)
    }

    /// The intersection over the union of every pair of boxes, with the bits of torchvision's `box_iou`.
    ///
    /// Two boxes with no area give NaN.
    #[grad(boxes1, boxes2)]
    pub fn box_iou<B: Element>(
        /// Each box as (x1, y1, x2, y2), unless an option says otherwise.
        boxes1: B[N, 4],
        /// In the same format.
        boxes2: B[M, 4],
        /// Whether boxes are (x1, y1, width, height).
        xywh: bool = false,
        /// Whether boxes are (centre x, centre y, width, height).
        cxcywh: bool = false,
        /// Whether to add 1 to every side, as maskrcnn-benchmark does.
        plus_one: bool = false,
    ) -> Wide<B>[N, M] {
        out[n, m] = plain_iou(boxes1[n], boxes2[m], xywh, cxcywh, plus_one);
    }

    /// `box_iou` for each of a batch of images.
    #[grad(boxes1, boxes2)]
    pub fn batched_box_iou<B: Element>(
        boxes1: B[I, N, 4],
        boxes2: B[I, M, 4],
        xywh: bool = false,
        cxcywh: bool = false,
        plus_one: bool = false,
    ) -> Wide<B>[I, N, M] {
        out[i, n, m] = plain_iou(boxes1[i, n], boxes2[i, m], xywh, cxcywh, plus_one);
    }

    /// The generalized IoU of every pair of (x1, y1, x2, y2) boxes, as torchvision's `generalized_box_iou`.
    #[grad(boxes1, boxes2)]
    pub fn generalized_box_iou<B: Element>(boxes1: B[N, 4], boxes2: B[M, 4]) -> Wide<B>[N, M] {
        out[n, m] = generalized_iou(boxes1[n], boxes2[m]);
    }

    /// `generalized_box_iou` for each of a batch of images.
    #[grad(boxes1, boxes2)]
    pub fn batched_generalized_box_iou<B: Element>(boxes1: B[I, N, 4], boxes2: B[I, M, 4]) -> Wide<B>[I, N, M] {
        out[i, n, m] = generalized_iou(boxes1[i, n], boxes2[i, m]);
    }

    /// The distance IoU of every pair of (x1, y1, x2, y2) boxes, as torchvision's `distance_box_iou`.
    #[grad(boxes1, boxes2)]
    pub fn distance_box_iou<B: Element>(
        boxes1: B[N, 4],
        boxes2: B[M, 4],
        /// Added to the squared diagonal of the hull.
        eps: Wide<B> = 1e-7,
    ) -> Wide<B>[N, M] {
        out[n, m] = distance_iou(boxes1[n], boxes2[m], eps);
    }

    /// `distance_box_iou` for each of a batch of images.
    #[grad(boxes1, boxes2)]
    pub fn batched_distance_box_iou<B: Element>(
        boxes1: B[I, N, 4],
        boxes2: B[I, M, 4],
        eps: Wide<B> = 1e-7,
    ) -> Wide<B>[I, N, M] {
        out[i, n, m] = distance_iou(boxes1[i, n], boxes2[i, m], eps);
    }

    /// The complete IoU of every pair of (x1, y1, x2, y2) boxes, as torchvision's `complete_box_iou`.
    #[grad(boxes1, boxes2)]
    pub fn complete_box_iou<B: Element>(
        boxes1: B[N, 4],
        boxes2: B[M, 4],
        /// Added to the divisors of both penalties.
        eps: Wide<B> = 1e-7,
    ) -> Wide<B>[N, M] {
        out[n, m] = complete_iou(boxes1[n], boxes2[m], eps);
    }

    /// `complete_box_iou` for each of a batch of images.
    #[grad(boxes1, boxes2)]
    pub fn batched_complete_box_iou<B: Element>(
        boxes1: B[I, N, 4],
        boxes2: B[I, M, 4],
        eps: Wide<B> = 1e-7,
    ) -> Wide<B>[I, N, M] {
        out[i, n, m] = complete_iou(boxes1[i, n], boxes2[i, m], eps);
    }
}
