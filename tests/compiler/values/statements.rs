//! Helpers, `require`, and the limits on work that data asks for.

use gatherfuse::Arg;
use gatherfuse::DType::*;

use super::case::case;

#[test]
fn a_helper_takes_tensors_and_gives_tuples() {
    let kernel = case(
        "fn ends(row[L]) { if L > 0 { (row[0], row[L - 1]) } else { (-1, -1) } }
        fn f(x: f32[R, C]) -> (first: f32[R], last: f32[R]) { (first[r], last[r]) = ends(x[r]); }",
    );
    kernel.with(gatherfuse::ndarray::array![[1f32, 2.0, 3.0]]).gives(&[&[1.0], &[3.0]]);
    kernel.noise(F32, &[1, 0], 0.0..0.0).gives(&[&[-1.0], &[-1.0]]);
}

#[test]
fn a_helpers_index_does_not_capture_the_callers() {
    let kernel =
        case("fn thrice(v) { sum(i in 0..3 => v) } fn f(x: f32[N]) -> f32[N] { out[i] = thrice(thrice(x[i])); }");
    kernel.list(F32, &[1.0, 2.0]).gives(&[&[9.0, 18.0]]);
}

#[test]
fn hiding_a_helper_does_not_change_the_prelude() {
    let kernel = case(
        "fn clamp(x) { x + 100 }
        fn linear_tap(x) { linear(x) }
        fn f(x: f32[H, W]) -> f32[] { out = clamp(bilinear(x, 0, 0.5)); }",
    );
    kernel.with(gatherfuse::ndarray::array![[1f32, 2.0]]).gives(&[&[101.5]]);
}

#[test]
fn require_names_the_first_offender_of_the_first_check() {
    let kernel = case(
        r#"#[grad(x)] fn f(x: f32[N], at: i64[K], on: bool) -> f32[K] {
            require(N > 0, "there are no rows");
            let twice[k] = 2 * at[k];
            require[k](twice[k] < N || !on, "{}: {} of {}, {} {}", k, twice[k], N, on, 0.5 * at[k]);
            out[k] = x[twice[k]];
        }"#,
    );
    let at = |x: &[f64], on| kernel.list(F32, x).list(I64, &[0.0, 3.0, 5.0]).option(Arg::Bool(on));
    at(&[7.0], false).gives(&[&[7.0, 0.0, 0.0]]);
    at(&[7.0], true).fails("1: 6 of 1, true 1.5");
    at(&[], true).fails("there are no rows");
}

#[test]
fn an_extent_from_data_or_an_option_is_capped() {
    let data = case("fn f(n: i64[K]) -> i64[K] { out[k] = sum(i in 0..n[k] => 1); }");
    data.list(I64, &[100_000.0]).gives(&[&[100_000.0]]);
    data.list(I64, &[1.0, 16777217.0]).fails("row k = 1 needs 16777217 samples along `i`; the limit is 16777216");
    let option = case("fn f(n: i64) -> i64[] { out = sum(i in 0..n => 1); }");
    option.option(Arg::Int(1 << 40)).fails("the call needs 1099511627776 samples along `i`; the limit is 16777216");
}

#[test]
fn nested_extents_are_capped_together() {
    let kernel = case("fn f(n: i64[K]) -> i64[K] { out[k] = sum(i in 0..n[k], j in 0..n[k] => i * j); }");
    kernel.list(I64, &[20000.0]).fails("row k = 0 needs 400000000 samples, taken one by one; the limit is 268435456");
}

#[test]
fn nested_extents_that_are_stored_are_capped_together() {
    let kernel = case(
        "fn f(parts: i64[K, 2]) -> i64[K, 2] {
            let n[k] = sum(p => parts[k, p]);
            out[k, c] = sum(i in 0..n[k], j in 0..n[k], l in 0..n[k] => i + j + l + c);
        }",
    );
    kernel.with(gatherfuse::ndarray::array![[1i64, 1]]).gives(&[&[12.0, 20.0]]);
    let message = format!("row k = 0 needs {} samples, taken one by one; the limit is 268435456", 1u64 << 48);
    kernel.with(gatherfuse::ndarray::array![[65535i64, 1]]).fails(&message);
}

#[test]
fn the_cap_comes_before_a_check_that_would_exceed_it() {
    let kernel =
        case(r#"fn f(n: i64[K]) -> i64[K] { require[k](any(i in 0..n[k] => i == 3), "too short"); out[k] = n[k]; }"#);
    kernel.list(I64, &[1e12]).fails("row k = 0 needs 1000000000000 samples along `i`; the limit is 16777216");
}

#[test]
fn a_row_that_does_not_exist_asks_for_no_samples() {
    let kernel = case(
        "#[grad(x)] fn f(x: f32[N], at: i64[K]) -> f32[K] {
            let pairs[n in 0..N] = sum(i in 0..n, j in 0..n => x[i] * x[j]);
            out[k] = pairs[at[k]];
        }",
    );
    let call = kernel.list(F32, &[1.0, 2.0, 3.0]).list(I64, &[2.0, 60000.0, 1e12]);
    call.gives(&[&[9.0, 0.0, 0.0]]);
    call.backward_of_sum().gives(&[&[6.0, 6.0, 0.0]]);
}

#[test]
fn a_check_has_the_limit_on_samples_too() {
    let kernel = case(
        r#"fn f(n: i64[K]) -> i64[K] {
            require[k](sum(i in 0..n[k], j in 0..n[k], l in 0..n[k] => i + j + l) != 12, "twelve");
            out[k] = n[k];
        }"#,
    );
    kernel.list(I64, &[3.0]).gives(&[&[3.0]]);
    kernel.list(I64, &[2.0]).fails("twelve");
    let message = format!("row k = 1 needs {} samples, taken one by one; the limit is 268435456", 1u64 << 48);
    kernel.list(I64, &[2.0, 65536.0]).fails(&message);
}

#[test]
fn ranges_that_depend_on_one_another_are_capped_together() {
    let kernel = case("fn f(n: i64[K]) -> i64[K] { out[k] = sum(i in 0..n[k], j in 0..i, l in 0..j => 1); }");
    kernel.list(I64, &[6.0]).gives(&[&[20.0]]);
    kernel
        .list(I64, &[65536.0])
        .fails("row k = 0, i = 4097 needs 268500992 samples, taken one by one; the limit is 268435456");
}

#[test]
fn an_empty_inner_range_does_not_excuse_the_outer_ones() {
    let kernel = case(
        "fn f(n: i64[K, 2]) -> i64[K] { out[k] = sum(i in 0..n[k, 0], j in 0..n[k, 0], l in 0..n[k, 1] => i + j); }",
    );
    let message = "row k = 0 needs 4294967296 samples, taken one by one; the limit is 268435456";
    kernel.with(gatherfuse::ndarray::array![[65536i64, 0]]).fails(message);
}

#[test]
fn an_extent_may_be_a_sum_over_the_range_around_it() {
    let kernel = case("fn f(n: i64[K]) -> i64[K] { out[k] = sum(i in 0..n[k], j in 0..sum(l in 0..n[k] => 2) => i); }");
    kernel.list(I64, &[3.0]).gives(&[&[18.0]]);
}

#[test]
fn constants_take_the_type_that_they_meet_and_may_be_sizes() {
    let kernel = case(
        "const TAPS = 2; const HALF = 0.5; const LAST: i64 = TAPS - 1;
        fn halved(v) { v * HALF }
        fn f(x: f64[TAPS], PI: f32[INFINITY]) -> f32[3] {
            out[i] = if i == 0 { halved(x[LAST]) as f32 } else if i == 1 { PI[0] * HALF } else { INFINITY };
        }",
    );
    kernel.list(F64, &[1.0, 3.0]).list(F32, &[5.0]).gives(&[&[1.5, 2.5, 1.0]]);
    let kernel = case("fn f(x: f64[1]) -> f64[2] { out[i] = x[0] * if i == 0 { PI } else { -INFINITY }; }");
    kernel.list(F64, &[1.0]).gives(&[&[std::f64::consts::PI, f64::NEG_INFINITY]]);
}

#[test]
fn a_size_is_solved_from_a_shape() {
    let kernel = case(
        "#[grad(x)] fn f(x: f64[N], ptr: i64[K + 1], w: f64[2 * M + K]) -> f64[K] {
            out[k] = M * sum(i in ptr[k]..ptr[k + 1] => x[i]);
        }",
    );
    let call = kernel.list(F64, &[1.0, 2.0, 4.0]).list(I64, &[0.0, 2.0, 3.0]);
    call.list(F64, &[0.0; 8]).gives(&[&[9.0, 12.0]]);
    call.list(F64, &[0.0; 8]).differentiates();
    let error = call.list(F64, &[0.0; 7]).interpret().unwrap_err().to_string();
    assert!(error.contains("`w` has shape [7], but must be [2 * M + K]"), "{error}");
    let error = kernel.list(F64, &[]).list(I64, &[]).list(F64, &[]).interpret().unwrap_err().to_string();
    assert!(error.contains("`ptr` has shape [0], but must be [K + 1]"), "{error}");
}

#[test]
fn an_index_that_reads_both_bounds_of_a_row_runs_over_the_rows() {
    let kernel = case(
        r#"fn f(x: f32[N], p: i64[K + 1]) -> (shortest: i64[], row: f32[N]) {
            require[k](p[k] <= p[k + 1], "row {} ends before it starts", k);
            shortest = min(k => p[k + 1] - p[k]);
            for k, i in p[k]..p[k + 1] { row[i] += k + x[i]; }
        }"#,
    );
    kernel.list(F32, &[0.0; 4]).list(I64, &[0.0, 1.0, 4.0]).gives(&[&[1.0], &[0.0, 1.0, 1.0, 1.0]]);
}

#[test]
fn a_name_in_a_block_hides_an_output_and_a_let_that_is_filled() {
    let kernel = case(
        "fn f(x: f32[N]) -> (a: f32[2], b: f32[]) {
            let t: [2];
            let y[i] = { let t = x[i]; t * t };
            for i { t[i % 2] += y[i]; }
            b = sum(i => { let a = x; a[i] * x[i] });
            a[i] = t[i];
        }",
    );
    kernel.list(F32, &[1.0, 2.0, 3.0]).gives(&[&[10.0, 4.0], &[14.0]]);
}

#[test]
fn operators_on_bits_are_rusts() {
    let (a, b) = ([6i64, -7, 1 << 40, -1, 5], [3i64, 1, 12, 63, 65]);
    type Reference = fn(i64, i64) -> i64;
    let operators: [(&str, Reference); 6] = [
        ("a[i] & b[i]", |a, b| a & b),
        ("a[i] | b[i]", |a, b| a | b),
        ("a[i] ^ b[i]", |a, b| a ^ b),
        ("a[i] << b[i]", |a, b| a.wrapping_shl(b as u32)),
        ("a[i] >> b[i]", |a, b| a.wrapping_shr(b as u32)),
        ("(a[i] | 1 ^ b[i] & 3 << 1 + 1 == 7) as i64 + (a[i] >> 2)", |a, b| {
            i64::from((a | (1 ^ (b & 12))) == 7) + (a >> 2)
        }),
    ];
    for (text, reference) in operators {
        let kernel = case(&format!("fn f(a: i64[N], b: i64[N]) -> i64[N] {{ out[i] = {text}; }}"));
        let expected = [0, 1, 2, 3, 4].map(|at| reference(a[at], b[at]) as f64);
        kernel.list(I64, &a.map(|x| x as f64)).list(I64, &b.map(|x| x as f64)).gives(&[&expected]);
    }
}

#[test]
fn a_let_that_is_read_twice_is_not_stored_for_work_that_leaves_the_inner_loop() {
    let is_stored = |pair: &str| {
        let call = case(&format!(
            "fn twice(t) {{ (t * t + 0.1) * (t - 0.2) + t }}
             fn long(t) {{ twice(twice(twice(twice(twice(twice(twice(twice(t)))))))) }}
             fn f(a: f32[N], b: f32[M]) -> (by_row: f32[N], by_column: f32[M]) {{
                 let pair[n, m] = {pair};
                 by_row[n] = sum(m => pair[n, m]);
                 by_column[m] = sum(n => pair[n, m]);
             }}"
        ));
        !call.noise(F32, &[90], 0.0..0.1).noise(F32, &[70], 0.0..0.1).plan().contains("inline pair")
    };
    assert!(!is_stored("long(a[n]) * long(b[m])") && is_stored("long(long(a[n] * b[m]))"));
}
