// A user's kernels, for the tests of `--file`.

/// The product and the difference.
#[grad(a, b)]
fn both<T: Float>(a: T[N], b: T[N], gain: Wide<T> = 1.0, negate: bool = true) -> (product: T[N], difference: T[N]) {
    product[n] = gain * a[n] * b[n];
    difference[n] = if negate { b[n] - a[n] } else { a[n] - b[n] };
}

/// The sums of neighbouring pairs.
#[grad(x)]
fn pairs<T: Float>(x: T[N], limit: Size) -> T[min(N / 2, limit)] {
    out[n] = x[2 * n] + x[2 * n + 1];
}

fn take(table: bf16[N], ids: i32[K]) -> bf16[K] {
    out[k] = table[ids[k]];
}

fn clash(x: f32[N], threads: i64) -> f32[N] {
    out[n] = x[n] * threads;
}

enum Total { Sum, RunningMean }

fn total(x: f32[N], how: Total = Total::Sum) -> f32[] {
    out = sum(n => x[n]) / match how { Total::Sum => 1, Total::RunningMean => N };
}
