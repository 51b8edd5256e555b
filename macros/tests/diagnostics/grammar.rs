//! Text that does not parse.

use gatherfuse_macros::kernel;

kernel! { use taps; }
kernel! { use "a.gf" fn f(x) { x } }
kernel! { use std::circles; }
kernel! { struct S; }
kernel! { #[inline] fn f(x: f32[N]) -> f32[N] { out[i] = 0; } }
kernel! { #[grad(x)] fn helper(x) { x } }
kernel! { fn f(x: f32[N]) { x } }
kernel! { fn helper<T: Float>() { 0 } }
kernel! { fn f<T>(x: T[]) -> T[] { out = 0; } }
kernel! { fn f(x) -> f32[] { out = 0; } }
kernel! { fn f() -> f32 { out = 0; } }
kernel! { fn f() -> () { out = 0; } }
kernel! { fn f(x: f32[N]) -> f32[N] { out[0] = 1; } }
kernel! { fn f(x: f32[N]) -> f32[N] { out[i] += 1; } }
kernel! { fn f(x: f32[N]) -> f32[N] { out[i] = 1 } }
kernel! { fn f(x: f32[N]) -> f32[N] { require(N > 0); } }
kernel! { fn f(x: f32[N]) -> f32[N] { out[i] = 0 < i < 2; } }
kernel! { fn f(x: f32[N]) -> f32[N] { out[i] = 1f32; } }
kernel! { fn f(x: f32[N]) -> f32[N] { out[i] = 9223372036854775808; } }
kernel! { fn f(x: f32[N]) -> f32[N] { out[i] = if i > 0 { 1 }; } }
kernel! { fn f(x: f32[N]) -> f32[N] { out[i] = * 2; } }
kernel! { fn f(x: f32[N]) -> f32[N] { out[i] = { x[i]; }; } }
kernel! { fn f(x: f32[N]) -> f32[N] { for i { out[i] *= x[i]; } } }

fn main() {}
