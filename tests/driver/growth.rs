//! A kernel's work grows as its formula's would with every `let` stored: forward and backward, on both targets.
//!
//! What is counted is what runs: the statements of the CPU's loop nests, and the PTX instructions of the stand-in.

use gatherfuse::ndarray::ArrayD;
use gatherfuse::{Arg, Kernel, View};
use gatherfuse_cuda_stand_in::counters;
use gatherfuse_runtime::testing::cpu_operations;

use crate::device;

/// Those of `x: f32[R, C]` and `w: f32[K]`.
type Sizes = [usize; 3];

/// For a change of schedule between the two sizes. A term that should not be there costs 4 times or more.
const SLACK: f64 = 1.5;

fn kernel(result: &str, body: &str) -> Kernel {
    let source = format!("#[grad(x)] fn f(x: f32[R, C], w: f32[K]) -> f32[{result}] {{ {body} }}");
    gatherfuse::compile(&source).unwrap().remove(0)
}

fn tensor(shape: &[usize]) -> ArrayD<f32> {
    let count = shape.iter().product();
    ArrayD::from_shape_vec(shape, (0..count).map(|at| 0.1 + (at * 37 % 101) as f32 / 128.0).collect()).unwrap()
}

/// The operations of the forward on the CPU and on the GPU, and then of the backward.
fn operations(kernel: &Kernel, [rows, columns, taps]: Sizes) -> [f64; 4] {
    let (device, _turn) = device();
    let on_both = |kernel: &Kernel, tensors: &[ArrayD<f32>]| {
        let on_cpu = cpu_operations(&kernel.call(tensors.iter().map(|tensor| View::from(tensor).into()))).unwrap();
        let uploads = Vec::from_iter(tensors.iter().map(|tensor| device.upload(tensor).unwrap()));
        let before = counters();
        kernel.call(uploads.iter().map(Arg::from)).launch(&device).unwrap();
        [on_cpu, (counters() - before).instructions].map(|count| count as f64)
    };
    let mut tensors = vec![tensor(&[rows, columns]), tensor(&[taps])];
    let (_, shape) = kernel.call(tensors.iter().map(|it| View::from(it).into())).output_shapes().unwrap().remove(0);
    let forward = on_both(kernel, &tensors);
    tensors.insert(0, tensor(&shape));
    let backward = on_both(kernel.backward().unwrap(), &tensors);
    [forward[0], forward[1], backward[0], backward[1]]
}

#[track_caller]
fn check_growth(small: [f64; 4], large: [f64; 4], formula: f64) {
    let growth = [0, 1, 2, 3].map(|at| large[at] / small[at]);
    let is_like_formula = growth.iter().all(|growth| (1.0..SLACK * formula).contains(growth));
    assert!(is_like_formula, "the formula grows {formula} times, and CPU, GPU, CPU, GPU by {growth:.1?}");
}

#[track_caller]
fn check(result: &str, body: &str, [small, large]: [Sizes; 2], formula: fn(Sizes) -> usize) {
    let kernel = kernel(result, body);
    check_growth(operations(&kernel, small), operations(&kernel, large), formula(large) as f64 / formula(small) as f64);
}

const WIDER: [Sizes; 2] = [[16, 64, 3], [16, 512, 3]];
const LARGER: [Sizes; 2] = [[32, 32, 3], [128, 128, 3]];
const MORE_TAPS: [Sizes; 2] = [[64, 64, 6], [64, 64, 36]];

fn elements([rows, columns, _]: Sizes) -> usize {
    rows * columns
}

fn taps([rows, columns, taps]: Sizes) -> usize {
    rows * columns * taps
}

#[test]
fn softmax() {
    let body = "let top[r] = max(c => x[r, c]); let e[r, c] = exp(x[r, c] - top[r]);
        let total[r] = sum(c => e[r, c]); out[r, c] = e[r, c] / total[r];";
    check("R, C", body, WIDER, elements);
}

#[test]
fn a_reduction_that_has_no_let() {
    check("R, C", "out[r, c] = x[r, c] / sqrt(sum(d => x[r, d] * x[r, d]));", WIDER, elements);
}

#[test]
fn group_norm() {
    let body = "let mean[g in 0..R / 4] = sum(d in 0..4, c => x[4 * g + d, c]) / (4 * C);
        let spread[g in 0..R / 4] = sum(d in 0..4, c => { let e = x[4 * g + d, c] - mean[g]; e * e }) / (4 * C);
        out[r, c] = (x[r, c] - mean[r / 4]) / sqrt(spread[r / 4] + 1e-5);";
    check("R, C", body, WIDER, elements);
}

#[test]
fn rows_and_columns_normalised_in_turn() {
    let body = "let u[r] = 1 / sum(c => x[r, c]); let v[c] = 1 / sum(r => x[r, c] * u[r]);
        let u2[r] = 1 / sum(c => x[r, c] * v[c]); let v2[c] = 1 / sum(r => x[r, c] * u2[r]);
        out[r, c] = u2[r] * x[r, c] * v2[c];";
    check("R, C", body, LARGER, elements);
}

#[test]
fn a_blur_in_two_passes() {
    let body = "let across[r, c in 0..C] = sum(j => w[j] * x[r, c + j - K / 2]);
        out[r, c] = sum(i => w[i] * across[r + i - K / 2, c]);";
    check("R, C", body, MORE_TAPS, taps);
}

#[test]
fn a_separable_blur_written_as_one_sum() {
    check("R, C", "out[r, c] = sum(i, j => w[i] * w[j] * x[r + i - K / 2, c + j - K / 2]);", MORE_TAPS, taps);
}

#[test]
fn a_function_of_a_stencil_that_has_no_let() {
    check("R, C", "out[r, c] = { let s = sum(k => w[k] * x[r, c + k]); s * sin(s) };", MORE_TAPS, taps);
}

#[test]
fn an_opening_in_two_passes() {
    let body =
        "let eroded[r, c in 0..C] = min(j => x[r, c + j] - w[j]); out[r, c] = max(i => eroded[r, c - i] + w[i]);";
    check("R, C", body, MORE_TAPS, taps);
}

#[test]
fn attention_in_a_window() {
    let body = "let score[r in 0..R, k in 0..K] = w[k] * sum(c => x[r, c] * x[r + k, c]) / C;
        let e[r, k] = exp(score[r, k]); let total[r] = sum(k => e[r, k]);
        out[r, c] = sum(k => e[r, k] / total[r] * x[r + k, c]);";
    check("R, C", body, [[64, 16, 5], [64, 64, 20]], taps);
}

#[test]
fn a_chain_of_matrix_products() {
    let body = "let gram[a, b] = sum(r => x[r, a] * x[r, b]); out[r, c] = sum(d => x[r, d] * gram[d, c]);";
    check("R, C", body, [[16, 16, 3], [128, 32, 3]], |[rows, columns, _]| rows * columns * columns);
}

#[test]
fn a_gather_from_a_reduction() {
    let body = "let energy[r] = sum(c => x[r, c] * x[r, c]);
        out[r, c] = energy[(x[r, c] * R) as i64] * x[r, c];";
    check("R, C", body, WIDER, elements);
}

#[test]
fn a_pyramid_down_and_up() {
    let body = "let coarse[r, c in 0..C / K] = sum(j => w[j] * x[r, c * K + j]);
        out[r, c] = x[r, c] - coarse[r, c / K];";
    check("R, C", body, [[16, 64, 8], [16, 512, 64]], elements);
}

#[test]
fn the_nearest_of_a_set_in_both_directions() {
    let body = "let distance[a, b] = sum(c => { let d = x[a, c] - x[b, c] + w[0]; d * d });
        let to[a] = min(b => distance[a, b]); let from[b] = min(a => distance[a, b]); out[r] = to[r] + from[r];";
    check("R", body, [[16, 16, 3], [64, 32, 3]], |[rows, columns, _]| rows * rows * columns);
}

#[test]
fn scans_in_both_directions() {
    let body = "out[r, c] = exp(-sum(j in 0..c => x[r, j] * w[0]) / C) * max(j in c..C => x[r, j]);";
    check("R, C", body, WIDER, elements);
}

#[test]
fn products_whole_and_running() {
    let body = "out[r, c] = prod(j in 0..c => 1 - x[r, j] / C) * prod(j => 1 + x[r, j] / C);";
    check("R, C", body, WIDER, elements);
}

#[test]
fn a_product_over_a_range_from_data() {
    let body = "out[r] = prod(j in 0..C - (x[r, 0] < 0) as i64 => 1 - x[r, j] / C);";
    check("R", body, WIDER, elements);
}

#[test]
fn scans_whose_ranges_options_set() {
    let source = "enum Way { Up, Down }
    #[grad(x)] fn f(x: f32[N], way: Way, is_exclusive: bool, steps: i64) -> f32[N] {
        let s[i in 0..steps] = prod(j in (if way == Way::Up { 0 } else { i + is_exclusive as i64 })..N => x[j]);
        out[i] = s[i + 0];
    }";
    let kernel = gatherfuse::compile(source).unwrap().remove(0);
    let operations = |steps: usize| {
        let x = tensor(&[steps]);
        let options = [Arg::Choice("down".into()), Arg::Bool(true), Arg::Int(steps as i64)];
        let tensors = [(); 2].map(|()| Arg::from(View::from(&x)));
        cpu_operations(&kernel.backward().unwrap().call(tensors.into_iter().chain(options))).unwrap() as f64
    };
    assert!(operations(800) < SLACK * 8.0 * operations(100));
}

#[test]
fn an_integral_image() {
    check("R, C", "out[r, c] = sum(a in 0..=r, b in 0..=c => x[a, b]);", LARGER, elements);
}

#[test]
fn scatters_that_are_spread_or_all_hit_one_cell() {
    for (place, operator) in
        [("(x[r, c] * C) as i64 + r", "+="), ("w[0] as i64", "+="), ("(x[r, c] / 9) as i64", "max=")]
    {
        let body = format!("for r, c {{ out[{place}] {operator} x[r, c]; }}");
        check("C", &body, [[16, 128, 3], [16, 1280, 3]], elements);
    }
}

/// `step` gives a stage's statement from its name and that of the one before.
#[track_caller]
fn check_chain(lengths: [usize; 2], step: fn(&str, &str) -> String) {
    let [short, long] = lengths.map(|length| {
        let name = |stage: usize| if stage == 0 { "x".into() } else { format!("s{stage}") };
        let stages = String::from_iter((1..=length).map(|stage| step(&name(stage), &name(stage - 1))));
        operations(&kernel("R, C", &format!("{stages} out[r, c] = s{length}[r, c];")), [16, 64, 3])
    });
    check_growth(short, long, lengths[1] as f64 / lengths[0] as f64);
}

#[test]
fn twenty_blurs() {
    check_chain([5, 20], |new, old| {
        format!("let {new}[r, c in 0..C] = 0.25 * {old}[r, c - 1] + 0.5 * {old}[r, c] + 0.25 * {old}[r, c + 1];")
    });
}

#[test]
fn seven_steps_of_scaling_and_squaring() {
    check_chain([3, 7], |new, old| {
        format!("let {new}[r in 0..R, c in 0..C] = {old}[r, c] + bilinear({old}, r + {old}[r, c], c - {old}[r, c]);")
    });
}

#[test]
fn a_branch_that_no_element_of_a_row_takes_costs_nothing() {
    let body = "out[r, c] = if w[0] > 5 { sum(k => x[r, c + k] * w[k]) } else { x[r, c] };";
    let kernel = kernel("R, C", body);
    let [few, many] = [32, 512].map(|taps| operations(&kernel, [16, 64, taps]));
    assert_eq!(many, few);
}

#[test]
fn a_branch_that_no_term_of_a_scatter_takes_costs_a_cpu_nothing() {
    let sum = "sum(k => x[r, c + k] * w[k])";
    for target in ["out[r, x[r, c] as i64]", "out[x[r, c] as i64, c]"] {
        let in_value = format!("{target} += if w[0] > 5 {{ {sum} }} else {{ x[r, c] }};");
        for statement in [in_value, format!("if w[0] > 5 {{ {target} += {sum}; }}")] {
            let kernel = kernel("R, C", &format!("for r, c {{ {statement} }}"));
            let [few, many] = [32, 512].map(|taps| operations(&kernel, [16, 64, taps])[0]);
            assert_eq!(many, few, "in {statement}");
        }
    }
}

/// The copies of an inlined `let` keep its axis `c`, and here their inner sums depend on that alone.
#[test]
fn a_loop_does_not_compute_what_another_over_its_axis_needs() {
    let stage = |name| format!("#[inline] let {name}[r, s] = sum(c => x[r, c] * sum(k => w[k] * x[s, c + k]));");
    let [one, two] = ["first", "second"].map(|other| {
        let stages = if other == "first" { stage("first") } else { stage("first") + &stage(other) };
        let body = format!("{stages} out[r, q] = first[r, 0] + {other}[q, 1];");
        operations(&kernel("R, R", &body), [8, 8, 64])
    });
    assert!(one[0] <= two[0] && one[1] <= two[1], "{one:?} against {two:?}");
}
