//! Times a tiny `roi_align` from ndarray and through candle, in turns. The difference is what candle's side adds.

use std::hint::black_box;
use std::time::Instant;

use candle_core::{DType, Device, Result, Tensor, Var};
use gatherfuse::ndarray::{Array4, array};
use gatherfuse::ops::roi_align;
use gatherfuse_candle::Apply;

const ROUNDS: usize = 51;
const CALLS: u32 = 200;

fn main() -> Result<()> {
    let (array, rois) = (Array4::<f32>::ones((1, 8, 8, 8)), array![[0.0f32, 1.0, 1.0, 5.0, 5.0]]);
    let tensor = Tensor::ones((1, 8, 8, 8), DType::F32, &Device::Cpu)?;
    let (var, boxes) = (Var::from_tensor(&tensor)?, Tensor::new(&[[0.0f32, 1.0, 1.0, 5.0, 5.0]], &Device::Cpu)?);
    let through = |input: &Tensor| roi_align::kernel().apply((input, &boxes, 2, 1.0, 2, true)).map(black_box).is_ok();
    let calls: [(&str, &dyn Fn() -> bool); 3] = [
        ("ndarray", &|| roi_align(&array, &rois, [2, 2], 1.0, 2, true).run().map(black_box).is_ok()),
        ("candle", &|| through(&tensor)),
        ("candle, tracked", &|| through(&var)),
    ];
    let mut times = [(); 3].map(|()| vec![]);
    for _ in 0..ROUNDS {
        for ((_, call), times) in calls.iter().zip(&mut times) {
            let start = Instant::now();
            assert!((0..CALLS).all(|_| call()));
            times.push(start.elapsed() / CALLS);
        }
    }
    for ((name, _), mut times) in calls.into_iter().zip(times) {
        times.sort();
        println!("{name:16} {:.1?}", times[ROUNDS / 2]);
    }
    Ok(())
}
