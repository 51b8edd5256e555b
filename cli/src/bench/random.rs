//! The seeded distributions that workloads draw their data from.

use std::f32::consts::TAU;

use gatherfuse::Tensor;
use gatherfuse::ndarray::{Array2, ArrayD};

pub struct Random(fastrand::Rng);

impl Random {
    /// Always the same sequence.
    pub fn new() -> Random {
        Random(fastrand::Rng::with_seed(0))
    }

    /// Exponential, with a mean of 1.
    pub fn exponential(&mut self) -> f32 {
        -(1.0 - self.0.f32()).ln()
    }

    /// Standard normal, by the Box-Muller transform.
    pub fn noise(&mut self) -> f32 {
        (2.0 * self.exponential()).sqrt() * (TAU * self.0.f32()).cos()
    }

    /// A tensor of [`noise`](Self::noise).
    pub fn normal(&mut self, shape: &[usize]) -> Tensor {
        ArrayD::from_shape_simple_fn(shape, || self.noise()).into()
    }

    /// Uniform `f32`s from 0 to 1.
    pub fn probabilities(&mut self, shape: &[usize]) -> Tensor {
        ArrayD::from_shape_simple_fn(shape, || self.0.f32()).into()
    }

    pub fn bytes(&mut self, shape: &[usize], most: u8) -> Tensor {
        ArrayD::from_shape_simple_fn(shape, || self.0.u8(..=most)).into()
    }

    /// Rows of (x1, y1, x2, y2).
    pub fn boxes(&mut self, count: usize, size: [usize; 2], sides: [f64; 2]) -> Array2<f32> {
        (0..count).map(|_| self.clipped_box(size, sides)).collect::<Vec<_>>().into()
    }

    /// Rows of (image, x1, y1, x2, y2), sorted by image.
    pub fn rois(&mut self, count: usize, images: usize, size: [usize; 2], sides: [f64; 2]) -> Array2<f32> {
        let mut images: Vec<_> = (0..count).map(|_| self.0.u64(..images as u64) as usize).collect();
        images.sort_unstable();
        images.into_iter().map(|image| self.roi(image, size, sides)).collect::<Vec<_>>().into()
    }

    /// As [`rois`](Self::rois), with `count` in each of some images.
    pub fn rois_for_each(&mut self, count: usize, sizes: &[[usize; 2]], sides: [f64; 2]) -> Array2<f32> {
        let images = (0..sizes.len()).flat_map(|image| std::iter::repeat_n(image, count));
        images.map(|image| self.roi(image, sizes[image], sides)).collect::<Vec<_>>().into()
    }

    fn roi(&mut self, image: usize, size: [usize; 2], sides: [f64; 2]) -> [f32; 5] {
        let [x1, y1, x2, y2] = self.clipped_box(size, sides);
        [image as f32, x1, y1, x2, y2]
    }

    /// A box with a uniform centre, a log-uniform side and an aspect ratio from 1:2 to 2:1, clipped to the image.
    fn clipped_box(&mut self, size: [usize; 2], [least, most]: [f64; 2]) -> [f32; 4] {
        let [height, width] = size.map(|side| side as f64);
        let side = self.uniform(least.ln(), most.ln()).exp();
        let stretch = self.uniform(-0.35, 0.35).exp();
        let (x, y) = (self.uniform(0.0, width), self.uniform(0.0, height));
        let (across, down) = (side * stretch / 2.0, side / stretch / 2.0);
        [(x - across).max(0.0), (y - down).max(0.0), (x + across).min(width), (y + down).min(height)]
            .map(|at| at as f32)
    }

    pub fn uniform(&mut self, low: f64, high: f64) -> f64 {
        low + (high - low) * self.0.f64()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn noise_is_standard_normal() {
        let noise = Random::new().normal(&[100_000]).into_array::<f32>().unwrap();
        assert!(noise.mean().unwrap().abs() < 0.02 && (noise.std(0.0) - 1.0).abs() < 0.02);
    }

    #[test]
    fn boxes_are_sorted_by_image_and_have_log_uniform_sides() {
        let rois = Random::new().rois(4000, 3, [100_000, 200_000], [10.0, 1000.0]);
        assert!(rois.column(0).iter().is_sorted() && rois[[0, 0]] == 0.0 && rois[[3999, 0]] == 2.0);
        let areas = rois.rows().into_iter().map(|roi| (roi[3] - roi[1]) * (roi[4] - roi[2]));
        assert!((1850..2150).contains(&areas.filter(|&area| area < 100.0 * 100.0).count()));
        assert!(rois.rows().into_iter().all(|roi| roi[1] >= 0.0 && roi[2] >= 0.0 && roi[3] <= 2e5 && roi[4] <= 1e5));
    }
}
