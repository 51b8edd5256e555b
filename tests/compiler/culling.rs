//! Parts of a tile that intervals prove constant are skipped, and no bit changes.

use gatherfuse::DType::{self, BF16, F32, F64};
use gatherfuse::Tensor;
use gatherfuse_runtime::testing::cpu_operations;

use crate::values::case::{Case, case};
use crate::values::data::{noise, tensor};

const POINTS: usize = 1100;
const ODD: [f64; 7] = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 0.0, -0.0, 1e30, -1e-42];

fn pick<T: Copy>(random: &mut dyn Iterator<Item = f64>, among: &[T]) -> T {
    among[(random.next().unwrap() * among.len() as f64) as usize]
}

/// Rows of two whole numbers that rise together, of which about one in `odd_one_in` is odd. They are `step` places apart.
fn rows(dtype: DType, count: usize, step: usize, odd_one_in: f64, seed: usize) -> Tensor {
    let random = &mut noise(seed);
    let values = (0..2 * count).map(|at| match random.next().unwrap() * odd_one_in < 1.0 {
        true => pick(random, &ODD),
        false => ((at / 2 * step % count) as f64 / count as f64 * 100.0 - 50.0).round() + (at % 2) as f64 * 3.0,
    });
    tensor(dtype, &[count, 2], &Vec::from_iter(values))
}

fn kernel(result: &str, body: &str) -> Case {
    case(&format!("fn f<T: Float>(a: T[N, 2], b: T[M, 2]) -> {result} {{ {body} }}"))
}

fn operations(kernel: &Case, step: usize) -> u64 {
    cpu_operations(&kernel.with(rows(F32, 4 * POINTS, step, f64::MAX, 0)).with(rows(F32, 40, 1, f64::MAX, 0)).call())
        .unwrap()
}

const OVERLAP: &str = "{
    let shared = max(min(a[n, 1], b[m, 1]) - max(a[n, 0], b[m, 0]), 0);
    let share = shared / (a[n, 1] - a[n, 0] + (b[m, 1] - b[m, 0]) - shared);
    if share > 0 { exp(share) * atan(a[n, 0] * b[m, 1]) * sin(share) + log2(share) } else { 0 }
}";

#[test]
fn points_in_order_take_a_fraction_of_the_work() {
    for (result, body) in [
        ("T[N]", "out[n] = sum(m => TERM);"),
        ("T[N]", "out[n] = min(m => TERM);"),
        ("i64[N]", "out[n] = argmax(m => TERM);"),
        ("bool[N]", "out[n] = any(m => TERM > 0.5);"),
        ("i64[N]", "out[n] = sum(m => (TERM > 0.5) as i64);"),
        ("T[M]", "out[m] = max(n => TERM);"),
        ("T[M, N]", "out[m, n] = TERM;"),
        ("bool[M, N]", "out[m, n] = TERM > 0.5;"),
    ] {
        let kernel = kernel(result, &body.replace("TERM", OVERLAP));
        let (in_order, shuffled) = (operations(&kernel, 1), operations(&kernel, 997));
        assert!(3 * in_order < shuffled, "{body}: {in_order} and {shuffled}");
        kernel.with(rows(F32, POINTS, 1, 300.0, 1)).with(rows(F32, 12, 1, 8.0, 2)).agrees_exactly();
    }
}

fn float(random: &mut dyn Iterator<Item = f64>, depth: usize) -> String {
    if depth == 0 {
        let leaves =
            ["(a[n, 0] - b[m, 0])", "(b[m, 1] - a[n, 1])", "a[n, 0]", "b[m, 1]", "0.0", "(-0.0)", "2.0", "(-7.0)"];
        return pick(random, &leaves).into();
    }
    let form = pick(
        random,
        &[
            "(X + Y)",
            "(X - Y)",
            "(X * Y)",
            "(X * Y)",
            "(X / Y)",
            "(X * X)",
            "min(X, Y)",
            "max(X, Y)",
            "max(X, 0)",
            "min(X, 0)",
            "(-X)",
            "abs(X)",
            "sqrt(X)",
            "floor(X / 16)",
            "round_like(X / 3, a)",
            "(if C { X } else { Y })",
            "(C as Wide<T>)",
        ],
    );
    let [x, y] = [(); 2].map(|()| float(random, depth - 1));
    form.replace('X', &x).replace('Y', &y).replace('C', &condition(random, depth - 1))
}

fn condition(random: &mut dyn Iterator<Item = f64>, depth: usize) -> String {
    let form = pick(
        random,
        &["(D < X)", "(D <= X)", "(X == D)", "(D != X)", "(!(X < D))", "(D < 9 && X <= D)", "(D > 9 || D < X)"],
    );
    form.replace('D', "a[n, 0] - b[m, 0]").replace('X', &float(random, depth))
}

/// Each has a near range in which it is costly, so that culling repays.
#[test]
fn random_terms_keep_their_bits() {
    let mut culled = 0;
    for seed in 0..60 {
        let random = &mut noise(seed);
        let near = "if abs(a[n, 1] - b[m, 1]) < 4 { sin(a[n, 0] * b[m, 0]) }";
        let term = match pick(random, &[false, true]) {
            true => format!("({near} else {{ {} * {} }})", float(random, 2), condition(random, 0) + " as Wide<T>"),
            false => format!("(max(9 - abs(a[n, 0] - b[m, 0]), 0) * {})", float(random, 3)),
        };
        let (result, body) = pick(
            random,
            &[
                ("T[N]", "out[n] = sum(m => TERM);"),
                ("T[N]", "out[n] = max(m => TERM);"),
                ("T[N]", "out[n] = min(m => TERM);"),
                ("i64[N]", "out[n] = argmax(m => TERM) + 100 * argmin(m => TERM);"),
                ("bool[N]", "out[n] = any(m => TERM < 0);"),
                ("T[M]", "out[m] = max(n => TERM);"),
                ("T[M]", "out[m] = min(n => TERM);"),
                ("T[M, N]", "out[m, n] = TERM;"),
            ],
        );
        let (kernel, dtype) = (kernel(result, &body.replace("TERM", &term)), pick(random, &[F32, F32, F64, BF16]));
        for odd_one_in in [f64::MAX, 600.0] {
            let points = rows(dtype, POINTS, 1, odd_one_in, seed);
            kernel.with(points).with(rows(dtype, 11, 4, odd_one_in / 50.0, seed)).agrees_exactly();
        }
        culled += usize::from(5 * operations(&kernel, 1) < 4 * operations(&kernel, 997));
    }
    assert!(culled >= 15, "only {culled} are culled");
}
