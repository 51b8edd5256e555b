//! A spatial transformer (Jaderberg et al., 2015) learns to centre a blob and bring it to one size.
//!
//! A small network looks at each image and gives an affine map. A kernel of our own turns that into a grid, and the
//! library's `grid_sample` reads the image there. Both backwards are generated.

use candle_core::{DType, Device, Result, Tensor, Var};
use gatherfuse::ops::grid_sample;
use gatherfuse_candle::Apply;

gatherfuse::kernel! {
    /// Where each map sends the centre of each pixel, as (x, y) from -1 to 1.
    #[grad(theta)]
    fn affine_grid<T: Float>(theta: T[N, 2, 3], size: [H, W]) -> T[N, H, W, 2] {
        out[n, p, q, k] = {
            let (x, y) = ((2 * q + 1) as Wide<T> / W - 1, (2 * p + 1) as Wide<T> / H - 1);
            theta[n, k, 0] * x + theta[n, k, 1] * y + theta[n, k, 2]
        };
    }
}

const SIDE: usize = 12;
const IMAGES: usize = 32;
const RATE: f64 = 0.2;

/// Gaussian blobs, each given by its centre and its radius.
fn blobs(all: &[[f32; 3]]) -> Result<Tensor> {
    let at = |pixel: usize| (2 * pixel + 1) as f32 / SIDE as f32 - 1.0;
    let pixels = all.iter().flat_map(|&[x, y, radius]| {
        (0..SIDE * SIDE).map(move |i| (-((at(i % SIDE) - x).hypot(at(i / SIDE) - y) / radius).powi(2)).exp())
    });
    Tensor::from_iter(pixels, &Device::Cpu)?.reshape((all.len(), 1, SIDE, SIDE))
}

/// Trains for so many steps, and gives the loss before each.
fn train(steps: usize) -> Result<Vec<f32>> {
    // The multiples of an irrational number spread evenly.
    let spread = |n: usize, step: f32| (n as f32 * step).fract() - 0.5;
    let places = (0..IMAGES).map(|n| [0.8 * spread(n, 0.618), 0.8 * spread(n, 0.414), 0.4 + 0.2 * spread(n, 0.732)]);
    let (images, target) = (blobs(&Vec::from_iter(places))?, blobs(&[[0.0, 0.0, 0.4]])?);

    let weight = Var::zeros((SIDE * SIDE, 6), DType::F32, &Device::Cpu)?;
    let bias = Var::new(&[1f32, 0.0, 0.0, 0.0, 1.0, 0.0], &Device::Cpu)?;
    let step = |_| {
        let theta = images.flatten_from(1)?.matmul(&weight)?.broadcast_add(&bias)?.reshape((IMAGES, 2, 3))?;
        let grid = affine_grid::kernel().apply((theta, SIDE))?;
        let loss = grid_sample::kernel().apply((&images, grid))?.broadcast_sub(&target)?.sqr()?.mean_all()?;
        let gradients = loss.backward()?;
        for parameter in [&weight, &bias] {
            parameter.set(&parameter.sub(&(gradients.get(parameter).expect("it has a gradient") * RATE)?)?)?;
        }
        loss.to_scalar()
    };
    (0..steps).map(step).collect()
}

fn main() -> Result<()> {
    for (step, loss) in train(301)?.into_iter().enumerate().step_by(50) {
        println!("step {step:3}: loss {loss:.6}");
    }
    Ok(())
}

#[test]
fn the_loss_falls() {
    let losses = train(60).unwrap();
    assert!(losses[59] < losses[0] / 10.0, "{losses:?}");
}
