//! Mistakes in calls of functions, reductions and helpers.

use gatherfuse_macros::kernel;

kernel! { fn f(x: f32[N]) -> f32[N] { out[i] = sinh(x[i]); } }
kernel! { fn f(x: f32[N]) -> f32[N] { out[i] = sqrt(x[i], 2); } }
kernel! { fn f(x: f32[N]) -> f32[N] { out[i] = clamp(x[i], 0); } }
kernel! { fn f(x: f32[N]) -> f32[N] { out[i] = sum(x); } }
kernel! { fn f(x: f32[N]) -> f32[N] { out[i] = mean(j => x[j]); } }
kernel! { fn f(x: f32[N, M], n: i64[N]) -> f32[N] { out[k] = argmax(i, j => x[i, j]); } }
kernel! { fn h(v) { h(v) } fn f(x: f32[N]) -> f32[N] { out[i] = h(1); } }
kernel! { fn h(v) { v * N } fn f(x: f32[N]) -> f32[N] { out[i] = h(1); } }
kernel! { fn h(v, v) { v } fn f(x: f32[N]) -> f32[N] { out[i] = h(1, 2); } }
kernel! { fn f(x: f32[N]) -> f32[N] { out[i] = bilinear(x, 0, 0); } }
kernel! { fn f(n: i64[K]) -> f32[] { let y[k, i in 0..n[k]] = n[k]; out = bilinear(y, 0, 0); } }
kernel! { fn f(x: f32[N, M], n: i64[N]) -> f32[N] { out[i] = bilinear(x, true, 0); } }
kernel! { fn f(x: f32[N]) -> f32[N] { out[i] = round_like(x[i], 2); } }

fn main() {}
