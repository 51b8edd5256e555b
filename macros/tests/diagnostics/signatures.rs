//! Mistakes in the names, types and shapes of a signature.

use gatherfuse_macros::kernel;

kernel! { fn f(x: f32[], x: f32[]) -> f32[] { out = 0; } }
kernel! { fn f(x: f32[x]) -> f32[] { out = 0; } }
kernel! { fn f(None: f32[]) -> f32[] { out = 0; } }
kernel! { fn f<T: Copy>(x: T[]) -> f32[] { out = 0; } }
kernel! { fn f<usize: Float>(x: usize[]) -> f32[] { out = 0; } }
kernel! { fn f<f: Float>(x: f[]) -> f32[] { out = 0; } }
kernel! { fn f<T: Float>() -> T[] { out = 0; } }
kernel! { fn f<T: Element>(x: T[]) -> T[] { out = 0; } }
kernel! { fn f(x: u128[]) -> f32[] { out = 0; } }
kernel! { fn f<T: Float>(x: Wide<T>[]) -> f32[] { out = 0; } }
kernel! { fn f<T: Float>(x: T[], scale: T) -> f32[] { out = 0; } }
kernel! { fn f(scale: Wide<f32>) -> f32[] { out = 0; } }
kernel! { fn f(ratio: i32) -> f32[] { out = 0; } }
kernel! { fn f(size: []) -> f32[] { out = 0; } }
kernel! { fn f(bins: Size = 7) -> f32[] { out = 0; } }
kernel! { fn f(a: i64, b: i64 = a) -> f32[] { out = 0; } }
kernel! { fn f(n: i64[]) -> f32[n] { out = 0; } }
kernel! { fn f() -> f32[M] { out = 0; } }
kernel! { fn f(x: [f32[N]]) -> f32[] { out = 0; } }
kernel! { fn f(x: [f32[H[M]]; L], y: f32[M]) -> f32[] { out = 0; } }
kernel! { fn f(x: [f32[H[L]]; L]) -> f32[H] { out[i] = 0; } }
kernel! { fn f(x: [f16; L]) -> f32[] { out = 0; } }
kernel! { fn twice(x) { x } fn twice(y) { y } }
kernel! {
    #[grad(x)] fn f(x: f32[N]) -> f32[N] { out[i] = x[i]; }
    fn f_backward() -> f32[] { out = 0; }
}

fn main() {}
