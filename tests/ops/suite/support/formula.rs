//! roi_align as plain loops that share nothing with the product: the oracle where there is no fixture.
//!
//! Coordinates are rounded step by step as the case's dtype requires, and sums are in `f64`.

use gatherfuse::DType;

use super::{Case, Direction, Values, rounded};

pub fn formula(case: &Case, direction: Direction) -> Values {
    let (source, rois) = (rounded(case.source(direction), case.dtype), rounded(&case.rois, case.box_dtype));
    let source = source.as_slice().unwrap();
    let [_, channels, height, width] = case.input.shape().try_into().unwrap();
    let [_, _, down, across] = case.grad.shape().try_into().unwrap();
    let mut result = Values::zeros(case.result_shape(direction));
    let sums = result.as_slice_mut().unwrap();
    for (k, roi) in rois.outer_iter().enumerate().filter(|(_, roi)| (1..5).all(|n| roi[n].is_finite())) {
        let (rows, columns) = (taps(case, roi[2], roi[4], down, height), taps(case, roi[1], roi[3], across, width));
        for (&(p, y, row_weight), c) in rows.iter().flat_map(|row| (0..channels).map(move |c| (row, c))) {
            for &(q, x, column_weight) in &columns {
                let pixel = ((roi[0] as usize * channels + c) * height + y) * width + x;
                let bin = ((k * channels + c) * down + p) * across + q;
                let (from, to) = if direction == Direction::Forward { (pixel, bin) } else { (bin, pixel) };
                sums[to] += row_weight * column_weight * source[from];
            }
        }
    }
    result
}

/// Each (bin, pixel, weight) along one side of a box.
fn taps(case: &Case, low: f64, high: f64, bins: usize, size: usize) -> Vec<(usize, usize, f64)> {
    let round = |value: f64| if case.dtype == DType::F64 { value } else { f64::from(value as f32) };
    let scaled = |corner| round(round(round(corner) * round(case.scale)) - if case.aligned { 0.5 } else { 0.0 });
    let (start, length) = (scaled(low), round(scaled(high) - scaled(low)));
    let step = round(if case.aligned { length } else { length.max(1.0) } / bins as f64);
    let samples = if case.ratio > 0 { case.ratio as f64 } else { step.ceil() };
    let mut taps = vec![];
    for bin in 0..bins {
        for sample in 0..samples as usize {
            let within = round(round((sample as f64 + 0.5) * step) / samples);
            let at = round(round(start + round(bin as f64 * step)) + within);
            if size > 0 && (-1.0..=size as f64).contains(&at) {
                let at = at.clamp(0.0, size as f64 - 1.0);
                taps.push((bin, at as usize, (1.0 - at.fract()) / samples));
                taps.push((bin, (at as usize + 1).min(size - 1), at.fract() / samples));
            }
        }
    }
    taps
}
