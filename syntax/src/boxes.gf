// `use std::boxes;`: the geometry of boxes, step by step as torchvision computes it.
//
// A *box* is what `xyxy`, `xywh` or `cxcywh` makes of a row of four numbers: the tuple of its corners, its sides, and one
// element of the row, whose type says where half precision rounds.

fn xyxy(row[F]) {
    (row[0], row[1], row[2], row[3], row[2] - row[0], row[3] - row[1], row[0])
}

fn xywh(row[F]) {
    (row[0], row[1], round_like(row[0] + row[2], row), round_like(row[1] + row[3], row), row[2], row[3], row[0])
}

fn cxcywh(row[F]) {
    let (dx, dy) = (round_like(row[2] / 2, row), round_like(row[3] / 2, row));
    let (x1, y1) = (round_like(row[0] - dx, row), round_like(row[1] - dy, row));
    (x1, y1, round_like(row[0] + dx, row), round_like(row[1] + dy, row), row[2], row[3], row[0])
}

/// The (width, height) of a box.
fn sides(a) {
    let (x1, y1, x2, y2, width, height, stored) = a;
    (width, height)
}

fn centre(a) {
    let (x1, y1, x2, y2, width, height, stored) = a;
    ((x1 + x2) / 2, (y1 + y2) / 2)
}

fn area(a) {
    let (width, height) = sides(a);
    width * height
}

/// The (width, height) that two boxes share; negative where they are apart.
fn overlap(a, b) {
    let (ax1, ay1, ax2, ay2, aw, ah, stored) = a;
    let (bx1, by1, bx2, by2, bw, bh, other) = b;
    (round_like(min(ax2, bx2) - max(ax1, bx1), stored), round_like(min(ay2, by2) - max(ay1, by1), stored))
}

/// `x`, or 0 if it is negative. NaN stays NaN, and the gradient passes at 0.
fn at_least_zero(x) {
    if x < 0 { 0 } else { x }
}

/// The (width, height) of the least box around two.
fn hull(a, b) {
    let (ax1, ay1, ax2, ay2, aw, ah, stored) = a;
    let (bx1, by1, bx2, by2, bw, bh, other) = b;
    let (width, height) = (max(ax2, bx2) - min(ax1, bx1), max(ay2, by2) - min(ay1, by1));
    (at_least_zero(round_like(width, stored)), at_least_zero(round_like(height, stored)))
}

fn intersection(a, b) {
    let (width, height) = overlap(a, b);
    at_least_zero(width) * at_least_zero(height)
}

fn union(a, b) {
    (area(a) + area(b)) - intersection(a, b)
}

/// NaN for two boxes with no area.
fn iou(a, b) {
    intersection(a, b) / union(a, b)
}
