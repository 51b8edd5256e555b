//! The matchers on seeded scenes that are rich in ties, against plain loops that share nothing with the product.

use gatherfuse::ndarray::Array2;
use gatherfuse::ops::{label_boxes, match_boxes};
use gatherfuse::{Arg, Kernel, Tensor};

use super::Mode;
use super::support::{Random, values};
use crate::backend;

const LOW: f32 = 0.25;
const HIGH: f32 = 0.5;

type Corners = [f32; 4];

/// What a scene has besides duplicates. Each of these decides most labels, so it gets scenes of its own.
#[derive(Clone, Copy, Debug)]
pub enum Oddity {
    None,
    ZeroAreas,
    NanTruth,
    NanAnchor,
    TruthThatMeetsNoAnchor,
}

pub const ODDITIES: [Oddity; 5] =
    [Oddity::None, Oddity::ZeroAreas, Oddity::NanTruth, Oddity::NanAnchor, Oddity::TruthThatMeetsNoAnchor];

pub struct Scene {
    gt: Vec<Corners>,
    anchors: Vec<Corners>,
    label: String,
}

impl Scene {
    /// Corners lie on a grid, so equal IoUs are common, also with the thresholds. With a step of 0.1 they are rounded,
    /// and the last bit decides.
    pub fn new(seed: u64, [objects, anchors]: [usize; 2], oddity: Oddity) -> Scene {
        let (mut random, step) = (Random(seed), if seed.is_multiple_of(2) { 1.0 } else { 0.1 });
        let mut below = |count: usize| (random.between(0.0, count as f64) as usize).min(count - 1);
        let mut boxes = |count| {
            let corners = |_| {
                let [x, y, width, height] = [4 + objects, 4, 4, 4].map(&mut below);
                [x, y, x + width + 1, y + height + 1].map(|corner| corner as f32 * step)
            };
            Vec::from_iter((0..count).map(corners))
        };
        let (mut gt, mut anchors) = (boxes(objects), boxes(anchors));
        let ([copy, original, m], n) = ([objects; 3].map(&mut below), below(anchors.len()));
        gt[copy] = gt[original];
        match oddity {
            Oddity::None => {}
            Oddity::ZeroAreas => (gt[m][2], anchors[n][3]) = (gt[m][0], anchors[n][1]),
            Oddity::NanTruth => gt[m][below(4)] = f32::NAN,
            Oddity::NanAnchor => anchors[n][below(4)] = f32::NAN,
            Oddity::TruthThatMeetsNoAnchor => gt[m] = [-9.0, -9.0, -5.0, -5.0],
        }
        Scene { label: format!("seed {seed}, {objects} x {}, {oddity:?}", anchors.len()), gt, anchors }
    }

    /// Both matchers, with low-quality matches and without, give the formula's results through `run`.
    pub fn check(&self, run: impl Fn(&Kernel, Vec<Arg>) -> Vec<Tensor>) {
        let [gt, anchors] = [&self.gt, &self.anchors].map(|boxes| Tensor::from(Array2::from(boxes.clone())));
        for is_allowed in [true, false] {
            let run = |kernel, [first, second]: [Arg<'static>; 2]| {
                let results = run(kernel, vec![(&gt).into(), (&anchors).into(), first, second, Arg::Bool(is_allowed)]);
                Vec::from_iter(results.iter().map(|result| Vec::from_iter(values(result).mapv(|value| value as i64))))
            };
            let [low, high] = [LOW, HIGH].map(|threshold| Arg::Float(threshold.into()));
            let expected = self.matches(is_allowed, |(_, iou)| iou).into_iter().map(|(row, label)| match label {
                1 => row,
                0 => -1,
                _ => -2,
            });
            let results = run(match_boxes::kernel(), [high.clone(), low.clone()]);
            assert!(results == [Vec::from_iter(expected)], "match_boxes, {}, {is_allowed}", self.label);

            let expected = self.matches(is_allowed, |(shared, iou)| if shared > 0.0 { iou } else { 0.0 });
            let expected: (Vec<_>, Vec<_>) = expected.into_iter().unzip();
            let bands = [Arg::List(vec![low, high]), Arg::List([0, -1, 1].map(Arg::Int).into())];
            let results = run(label_boxes::kernel(), bands);
            assert!(results == <[_; 2]>::from(expected), "label_boxes, {}, {is_allowed}", self.label);
        }
    }

    /// Each anchor's best ground truth, and its label: 1 for a match, 0 for background and -1 between them.
    fn matches(&self, is_allowed: bool, quality: fn((f32, f32)) -> f32) -> Vec<(i64, i64)> {
        let row = |a| Vec::from_iter(self.anchors.iter().map(|b| quality(overlap(a, b))));
        let rows: Vec<_> = self.gt.iter().map(row).collect();
        let tops: Vec<_> = rows.iter().map(|row| best(row.iter().copied()).1).collect();
        let of_anchor = |n: usize| {
            let (m, value) = best(rows.iter().map(|row| row[n]));
            let is_top = is_allowed && rows.iter().zip(&tops).any(|(row, &top)| row[n] == top);
            (m as i64, if is_top || value >= HIGH || value.is_nan() { 1 } else { -i64::from(value >= LOW) })
        };
        (0..self.anchors.len()).map(of_anchor).collect()
    }
}

/// The intersection and the IoU.
fn overlap(a: &Corners, b: &Corners) -> (f32, f32) {
    if a.iter().chain(b).any(|corner| corner.is_nan()) {
        return (f32::NAN, f32::NAN);
    }
    let side = |at: usize| (a[at + 2].min(b[at + 2]) - a[at].max(b[at])).max(0.0);
    let (area, shared) = (|c: &Corners| (c[2] - c[0]) * (c[3] - c[1]), side(0) * side(1));
    (shared, shared / (area(a) + area(b) - shared))
}

/// The first NaN, or else the first maximum, with its position.
fn best(values: impl Iterator<Item = f32>) -> (usize, f32) {
    let better = |best: (_, f32), next: (_, f32)| next.1 > best.1 || (next.1.is_nan() && !best.1.is_nan());
    values.enumerate().reduce(|best, next| if better(best, next) { next } else { best }).unwrap()
}

#[test]
fn labels_are_the_formula_s() {
    for (seed, sizes) in (0..).zip([[1, 1], [2, 7], [3, 32], [9, 33], [17, 5], [5, 300], [40, 70], [7, 131]]) {
        for (oddity, mode) in ODDITIES.into_iter().flat_map(|oddity| Mode::COMPILED.map(|mode| (oddity, mode))) {
            Scene::new(seed, sizes, oddity).check(|kernel, args| backend::run(kernel, args, mode).unwrap());
        }
    }
}

#[test]
fn a_scene_has_every_label_and_ties_of_both_kinds() {
    let scene = Scene::new(6, [40, 70], Oddity::None);
    let [with, without] = [true, false].map(|is_allowed| scene.matches(is_allowed, |(_, iou)| iou));
    assert!(with != without && (-1..=1).all(|label| without.iter().any(|matched| matched.1 == label)));
    let is_tied = |a: &Corners, others: &[Corners]| {
        let ious = || others.iter().map(|b| overlap(a, b).1);
        ious().filter(|&iou| iou > 0.0 && iou == best(ious()).1).count() > 1
    };
    assert!(scene.gt.iter().any(|a| is_tied(a, &scene.anchors)) && scene.anchors.iter().any(|a| is_tied(a, &scene.gt)));
}
