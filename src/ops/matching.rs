//! Assigns ground truth to anchors. The IoU matrix that the text names is never stored.

crate::kernel! {
    use std::boxes;

    /// Matches each anchor to the ground truth that it overlaps most, as torchvision's `Matcher` does on `box_iou`.
    ///
    /// Gives the row of `gt`, or -1 below `low`, or -2 between the thresholds. With no ground truth, all are -1.
    pub fn match_boxes<B: Element>(
        /// The ground truth, as (x1, y1, x2, y2).
        gt: B[M, 4],
        /// The anchors or proposals, as (x1, y1, x2, y2).
        anchors: B[N, 4],
        /// The least IoU of a match.
        high: Wide<B>,
        /// The IoU below which an anchor is background.
        low: Wide<B>,
        /// Whether the anchors that overlap a ground truth most keep their match, however poor.
        allow_low_quality_matches: bool = false,
    ) -> i64[N] {
        require(low <= high, "`low` is {}, above `high`, which is {}", low, high);
        let quality[m, n] = iou(xyxy(gt[m]), xyxy(anchors[n]));
        let top[m] = max(n in 0..if allow_low_quality_matches { N } else { 0 } => quality[m, n]);
        let best[n] = argmax(m => quality[m, n]);
        let is_top[n] = allow_low_quality_matches && any(m => quality[m, n] == top[m]);
        out[n] = {
            let value = quality[best[n], n];
            if M == 0 || is_top[n] { best[n] } else if value < low { -1 } else if value < high { -2 } else { best[n] }
        };
    }

    /// Matches each anchor to the ground truth that it overlaps most, and labels it, as detectron2's `Matcher` does on
    /// `pairwise_iou`.
    ///
    /// With no ground truth, every match is 0 and every label is the first.
    pub fn label_boxes<B: Element>(
        /// The ground truth, as (x1, y1, x2, y2).
        gt: B[M, 4],
        /// The anchors or proposals, as (x1, y1, x2, y2).
        anchors: B[N, 4],
        /// The IoUs at which the label changes, in rising order.
        thresholds: [Wide<B>; S],
        /// The label below the first threshold, and from each threshold on.
        band_labels: [i64; S + 1],
        /// Whether the anchors that overlap a ground truth most are labelled 1, however poor the match.
        allow_low_quality_matches: bool = false,
    ) -> (matches: i64[N], labels: i32[N]) {
        require[s in 0..S - 1](thresholds[s] <= thresholds[s + 1], "`thresholds` falls after position {}", s);
        let quality[m, n] = {
            let a = xyxy(gt[m]);
            let b = xyxy(anchors[n]);
            if intersection(a, b) > 0 { iou(a, b) } else { 0 }
        };
        let top[m] = max(n in 0..if allow_low_quality_matches { N } else { 0 } => quality[m, n]);
        (matches[n], labels[n]) = {
            let best = argmax(m => quality[m, n]);
            let is_top = allow_low_quality_matches && any(m => quality[m, n] == top[m]);
            let value = quality[best, n];
            let band = sum(s => (M > 0 && value >= thresholds[s]) as i64);
            (max(best, 0), if is_top || value != value { 1 } else { band_labels[band] })
        };
    }
}
