//! Wrong ranks, mismatched axes, and indices with no range.

use gatherfuse_macros::kernel;

kernel! { fn f(x: f32[N]) -> f32[N] { out[i] = y[i]; } }
kernel! { fn f(x: f32[N]) -> f32[N] { out[i] = x[j]; } }
kernel! { fn f(x: f32[N]) -> f32[N] { out[i] = x[i, 0]; } }
kernel! { fn f(x: f32[N]) -> f32[N] { out[i] = sum(j => x[i, j]); } }
kernel! { fn f(x: f32[N, M], n: i64[N]) -> f32[N] { out[i] = x[i]; } }
kernel! { fn f(x: f32[N, M], n: i64[N]) -> f32[N] { out[i] = x[0, i]; } }
kernel! { fn f(x: f32[N]) -> f32[N] { out[i] = N[i]; } }
kernel! { fn f(x: f32[N]) -> f32[N] { out[i] = sum(j => x[j + 1]); } }
kernel! { fn f(x: f32[N]) -> f32[N] { out[i] = sum(j, j => x[j]); } }
kernel! { fn f(x: f32[N]) -> f32[N] { let y[i in 1..N] = x[i]; } }
kernel! { fn f(x: f32[N]) -> f32[N] { out[i in 0..3] = 0; } }
kernel! { fn f(x: f32[N]) -> f32[N] { out[i] = x[0.5]; } }

fn main() {}
