//! Mistakes in what a statement defines or requires.

use gatherfuse_macros::kernel;

kernel! { fn f(x: f32[N]) -> f32[N] { let y = 1; } }
kernel! { fn f(x: f32[N]) -> f32[N] { y[i] = x[i]; } }
kernel! { fn f(x: f32[N]) -> f32[N] { out[i] = 1; out[i] = 2; } }
kernel! { fn f(x: f32[N]) -> f32[N] { out[i, j] = 1; } }
kernel! { fn f(x: f32[N]) -> f32[N] { let N = 1; } }
kernel! { fn f(x: f32[N]) -> f32[N] { out[i] = 1; let y[i] = out[i + 0] * x[i]; } }
kernel! { fn f(x: f32[N]) -> f32[N] { let (a[i], b[j]) = (x[i], x[j]); } }
kernel! { fn f() -> (a: f32[2], b: f32[3]) { (a[i], b[i]) = (0, 0); } }
kernel! { fn f(x: f32[N]) -> f32[N] { let (a, b) = 1; } }
kernel! { fn f(x: f32[N]) -> f32[N] { let (a, b) = (1, 2, 3); } }
kernel! { fn f(x: f32[N]) -> f32[N] { require(N > 0, "{} of {}", N); } }
kernel! { fn f(x: f32[N]) -> f32[N] { require(N, "there are no rows"); } }

fn main() {}
