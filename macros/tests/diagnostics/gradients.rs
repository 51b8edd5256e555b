//! Gradients that cannot be taken.

use gatherfuse_macros::kernel;

kernel! { #[grad(y)] fn f(x: f32[N]) -> f32[N] { out[i] = x[i]; } }
kernel! { #[grad(scale)] fn f(scale: f32) -> f32[] { out = scale; } }
kernel! { #[grad(x, x)] fn f(x: f32[N]) -> f32[N] { out[i] = x[i]; } }
kernel! { #[grad(n)] fn f(x: f32[N, M], n: i64[N]) -> f32[N] { out[i] = n[i]; } }
kernel! { #[grad(x)] fn f(x: [f32; L]) -> f32[] { out = x[0]; } }
kernel! { #[grad(x)] fn f(x: f32[N]) -> f32[N] { out[i] = 0; } }
kernel! { #[grad(x)] fn f(x: f32[N]) -> f32[N] { out[i] = floor(x[i]); } }
kernel! { #[grad(x)] fn f(x: f32[N]) -> f32[N] { out[i] = detach(x[i]); } }
kernel! { #[grad(x)] fn f(x: f32[N]) -> f32[N] { out[i] = argmax(j => x[j]); } }
kernel! { #[grad(x)] fn f(x: f32[N]) -> f32[N] { out[i] = if x[i] > 0 { 1 } else { 0 }; } }

fn main() {}
