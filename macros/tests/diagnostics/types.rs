//! Values of the wrong type.

use gatherfuse_macros::kernel;

kernel! { fn f(x: f32[], y: f64[]) -> f32[] { out = x + y; } }
kernel! { fn f<T: Float>(x: T[], y: f32) -> T[] { out = x * y; } }
kernel! { fn f(x: f32[]) -> i64[] { out = x; } }
kernel! { fn f(x: f32[N]) -> f32[N] { out[i] = if x[i] { 1 } else { 0 }; } }
kernel! { fn f(x: f32[N]) -> f32[N] { out[i] = (i > 0) + 1; } }
kernel! { fn f(x: f32[N]) -> f32[N] { out[i] = if i > 0 { 1.0 } else { false }; } }
kernel! { fn f(x: f32[N]) -> f32[N] { out[i] = x[i] % 2; } }
kernel! { fn f(x: f32[N]) -> f32[N] { out[i] = (1, 2); } }
kernel! { fn f(x: f32[N]) -> f32[N] { out[i] = { let (a, b) = (1, (2, 3)); a }; } }
kernel! { fn f(x: f32[N]) -> f32[N] { out[i] = any(j => x[j]); } }

fn main() {}
