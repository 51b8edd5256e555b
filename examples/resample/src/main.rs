//! A new kernel in a user's crate: cubic resampling, and its gradient used to find where a signal peaks.
//!
//! Run it with `cargo run -p resample`.

use gatherfuse::Error;
use gatherfuse::ndarray::{Array2, array};

gatherfuse::kernel! {
    // A module's path starts at the folder of Cargo.toml.
    use "src/cubic.gf";

    /// Each channel of a signal at fractional positions, by Catmull-Rom interpolation.
    #[grad(signal, at)]
    fn resample<T: Float>(signal: T[C, L], at: T[K]) -> T[C, K] {
        out[c, k] = sum(tap in 0..4 => {
            let (index, weight) = cubic_tap(at[k], L, tap);
            weight * signal[c, index]
        });
    }
}

/// Climbs the sum of the channels from `start`, along the gradient with respect to the position.
fn find_peak(signal: &Array2<f64>, start: f64) -> Result<f64, Error> {
    let (mut at, ones) = (array![start], Array2::ones((signal.nrows(), 1)));
    for _ in 0..50 {
        let (_, slope) = resample_backward(&ones, signal, &at).run()?;
        at += &(0.25 * slope);
    }
    Ok(at[0])
}

fn main() -> Result<(), Error> {
    let signal = array![[0.0, 1.0, 3.0, 4.0, 3.5, 1.0, 0.0]];
    let peak = find_peak(&signal, 1.0)?;
    let height = resample(&signal, &array![peak]).run()?[[0, 0]];
    println!("{signal:.1} peaks at {peak:.3}, where it is {height:.3}");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Catmull-Rom interpolation is exact on a parabola.
    fn parabola(peak: f64) -> Array2<f64> {
        Array2::from_shape_fn((1, 8), |(_, x)| -(x as f64 - peak).powi(2))
    }

    #[test]
    fn reproduces_a_parabola() {
        assert_eq!(resample(&parabola(0.0), &array![2.0, 2.5, 4.25]).run().unwrap(), array![[-4.0, -6.25, -18.0625]]);
    }

    #[test]
    fn gradients_are_the_weights_and_the_slope() {
        let (signal, at) = resample_backward(&array![[16.0]], &parabola(0.0), &array![2.5]).run().unwrap();
        assert_eq!(signal, array![[0.0, -1.0, 9.0, 9.0, -1.0, 0.0, 0.0, 0.0]]);
        assert_eq!(at, array![16.0 * -5.0]);
    }

    #[test]
    fn finds_a_peak_between_samples() {
        assert!((find_peak(&parabola(3.3), 1.0).unwrap() - 3.3).abs() < 1e-9);
    }
}
