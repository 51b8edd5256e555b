//! Every operator, function and conversion, at its edges.

use gatherfuse::DType::{self, *};
use gatherfuse::ndarray::{Array1, array};
use gatherfuse::{Arg, Element};

use super::case::{Case, case};

const INF: f64 = f64::INFINITY;
const NAN: f64 = f64::NAN;
const FLOATS: &[f64] = &[0.0, -0.0, 0.5, -1.5, 2.5, 3.0, 0.1, 1e-40, 65520.0, 1e19, -1e19, 3e38, INF, -INF, NAN];
const INTEGERS: &[i64] = &[0, 1, -1, 2, -7, 256, (1 << 24) + 1, 1 << 31, (1 << 53) + 1, i64::MAX, i64::MIN];

/// `body`, for each `a` and `b` in turn.
fn pairwise(input: DType, output: DType, body: &str) -> Case {
    case(&format!(
        "fn f(x: {input}[N], y: {input}[N]) -> {output}[N] {{ out[i] = {{ let (a, b) = (x[i], y[i]); {body} }}; }}"
    ))
}

/// Each of `bodies`, for every `a` with every `b`.
fn table(input: DType, output: DType, bodies: &[&str]) -> Case {
    let choices: String =
        bodies.iter().enumerate().map(|(n, body)| format!("if n == {n} {{ {body} }} else ")).collect();
    let (count, first) = (bodies.len(), bodies[0]);
    case(&format!(
        "fn f(x: {input}[N]) -> {output}[{count}, N, N] {{
            out[n, i, j] = {{ let (a, b) = (x[i], x[j]); {choices} {{ {first} }} }};
        }}"
    ))
}

fn list<T: Element>(values: &[T]) -> Array1<T> {
    values.to_vec().into()
}

const COMPARISONS: &[&str] = &["a < b", "a <= b", "a > b", "a >= b", "a == b", "a != b", "!(a < b)", "a as bool"];

#[test]
fn float_operations_have_the_interpreters_bits() {
    for ty in [F32, F64] {
        let binary = ["a + b", "a - b", "a * b", "a / b", "min(a, b)", "max(a, b)", "a * b + a", "clamp(a, b, 3)"];
        let unary = ["-a", "abs(a)", "sqrt(a)", "floor(a)", "ceil(a)", "round(a)", "detach(a)"];
        let identities = ["a + 0", "0 + a", "a * 0", "a * 1", "a - a", "0 - a", "a / 1", "a / a", "max(a, 0)"];
        for bodies in [&binary[..], &unary, &identities] {
            table(ty, ty, bodies).list(ty, FLOATS).agrees_exactly();
        }
        table(ty, Bool, &[COMPARISONS, &["is_finite(a)", "a == a", "a <= a"]].concat())
            .list(ty, FLOATS)
            .agrees_exactly();
    }
}

#[test]
fn integer_operations_have_the_interpreters_bits() {
    let varying = ["a + b", "a - b", "a * b", "a / b", "a % b", "min(a, b)", "max(a, b)", "-a", "abs(a)"];
    let constant =
        ["a / 0", "a % 0", "a / -1", "a % -1", "a / 1", "a % 1", "a / 4", "a % 4", "a / -3", "0 - a", "a * 8"];
    table(I64, I64, &varying).with(list(INTEGERS)).agrees_exactly();
    table(I64, I64, &constant).with(list(INTEGERS)).agrees_exactly();
    table(I64, Bool, COMPARISONS).with(list(INTEGERS)).agrees_exactly();
}

#[test]
fn division_by_an_option_is_that_of_any_two_integers() {
    let kernel = case("fn f(x: i64[N], by: i64) -> (q: i64[N], r: i64[N]) { (q[i], r[i]) = (x[i] / by, x[i] % by); }");
    let numbers =
        Vec::from_iter(INTEGERS.iter().flat_map(|&x| [x, x.wrapping_neg(), x.wrapping_sub(1), x.wrapping_mul(7)]));
    for &by in INTEGERS {
        kernel.with(list(&numbers)).option(gatherfuse::Arg::Int(by)).agrees_exactly();
    }
}

#[test]
fn a_hexadecimal_literal_is_its_bits_and_not_flips_an_integers() {
    pairwise(I64, I64, "(!a & 0xFFFFFFFFFFFFFFF0) + b")
        .with(array![5i64, -33])
        .with(array![0i64, 1])
        .gives(&[&[-16.0, 33.0]]);
}

#[test]
fn min_and_max_propagate_nan_and_order_the_zeros() {
    let at = |body| pairwise(F32, F32, body).list(F32, &[NAN, 1.0, 0.0, -0.0]).list(F32, &[1.0, NAN, -0.0, 0.0]);
    at("1 / min(a, b)").gives(&[&[NAN, NAN, -INF, -INF]]);
    at("1 / max(a, b)").gives(&[&[NAN, NAN, INF, INF]]);
}

#[test]
fn round_takes_ties_to_even() {
    let halves = [0.5, 1.5, 2.5, -0.5, -1.5];
    pairwise(F64, F64, "round(a)").list(F64, &halves).list(F64, &halves).gives(&[&[0.0, 2.0, 2.0, 0.0, -2.0]]);
}

#[test]
fn integer_division_truncates_and_never_traps() {
    let at = |body| pairwise(I64, I64, body).with(array![7, -7, 7, i64::MIN]).with(array![0i64, 2, -1, -1]);
    at("a / b").gives(&[&[0.0, -3.0, -7.0, i64::MIN as f64]]);
    at("a % b").gives(&[&[0.0, -1.0, 0.0, 0.0]]);
}

#[test]
fn logic_follows_its_truth_tables() {
    let at = |body| pairwise(Bool, Bool, body).list(Bool, &[0.0, 0.0, 1.0, 1.0]).list(Bool, &[0.0, 1.0, 0.0, 1.0]);
    at("a && b").gives(&[&[0.0, 0.0, 0.0, 1.0]]);
    at("a || b && false").gives(&[&[0.0, 0.0, 1.0, 1.0]]);
    at("if a { !b } else { b || false }").gives(&[&[0.0, 1.0, 1.0, 0.0]]);
}

#[test]
fn precedence_is_rusts() {
    let at = |body| pairwise(I64, I64, body).list(I64, &[7.0]).list(I64, &[2.0]);
    at("a - b - 1 + a / b * 2 % 4").gives(&[&[6.0]]);
    at("(-a as f32 / b) as i64 + (a > b || a < b && false) as i64").gives(&[&[-2.0]]);
}

#[test]
fn a_float_saturates_on_its_way_to_an_integer() {
    let (values, most) = ([NAN, INF, -INF, 1e19, -2.9, 2.9], i64::MAX as f64);
    for ty in [F32, F64] {
        pairwise(ty, I64, "a as i64")
            .list(ty, &values)
            .list(ty, &values)
            .gives(&[&[0.0, most, -most, most, -2.0, 2.0]]);
    }
}

#[test]
fn a_narrow_integer_output_keeps_the_low_bits() {
    let at = |ty| pairwise(I64, ty, "a + b").with(array![257i64, -1, 1 << 31]).with(array![0i64, 0, 0]);
    at(U8).gives(&[&[1.0, 255.0, 0.0]]);
    at(DType::I8).gives(&[&[1.0, -1.0, 0.0]]);
    at(DType::U16).gives(&[&[257.0, 65535.0, 0.0]]);
    at(DType::I16).gives(&[&[257.0, -1.0, 0.0]]);
    at(DType::U32).gives(&[&[257.0, u32::MAX.into(), 2147483648.0]]);
    at(I32).gives(&[&[257.0, -1.0, i32::MIN.into()]]);
    at(DType::U64).gives(&[&[257.0, u64::MAX as f64, 2147483648.0]]);
}

#[test]
fn an_integer_is_read_with_its_sign_and_a_u64_as_its_bits() {
    for (ty, least, most) in [
        (DType::I8, -128.0, 127.0),
        (DType::I16, -32768.0, 32767.0),
        (DType::U16, 0.0, 65535.0),
        (DType::U32, 0.0, 4294967295.0),
        (DType::U64, 0.0, -1.0),
    ] {
        let kernel = case(&format!("fn f(x: {ty}[N]) -> i64[N + 1] {{ out[i in 0..N + 1] = x[i]; }}"));
        kernel.list(ty, &[-INF, INF]).gives(&[&[least, most, 0.0]]);
    }
}

#[test]
fn every_element_type_converts_to_every_other() {
    for &ty in DType::ALL {
        let kernel = case(&format!(
            "fn f(x: {ty}[N])
                -> (a: f16[N], b: bf16[N], c: f32[N], d: f64[N], e: u8[N], f: i32[N], g: i64[N], h: bool[N]) {{
                (a[i], b[i], c[i], d[i]) = (x[i] as f32, x[i] as f32, x[i] as f32, x[i] as f64);
                (e[i], f[i], g[i], h[i]) = (x[i] as i64, x[i] as i64, x[i] as i64, x[i] as bool);
            }}"
        ));
        if ty == I64 { kernel.with(list(INTEGERS)) } else { kernel.list(ty, FLOATS) }.agrees_exactly();
    }
}

#[test]
fn an_element_parameter_is_read_as_a_float() {
    let kernel = case("fn f<E: Element>(x: E[N]) -> f64[N] { out[i] = (x[i] / 2) as f64; }");
    for &ty in DType::ALL {
        kernel.list(ty, &[0.0, 1.0]).gives(&[&[0.0, 0.5]]);
    }
    kernel.list(I32, &[16777217.0]).gives(&[&[8388608.0]]);
    kernel.list(F64, &[16777217.0]).gives(&[&[8388608.5]]);
}

#[test]
fn a_literal_takes_the_type_that_it_meets() {
    let kernel =
        case("fn f(x: f32[N], y: f64[N]) -> (a: f32[N], b: f64[N]) { (a[i], b[i]) = (x[i] * 0.1, y[i] * 0.1); }");
    kernel.list(F32, &[1.0]).list(F64, &[1.0]).gives(&[&[0.1f32.into()], &[0.1]]);
}

#[test]
fn options_of_every_type_reach_the_kernel() {
    let kernel = case(
        "fn f<T: Float>(x: T[], a: i64, b: f32, c: f64, d: Wide<T>, e: bool, n: Size, m: [P, Q]) -> f64[n] {
            out[i] = if e { (x + d) as f64 + a + b as f64 + c + i * P + Q } else { 0 };
        }",
    );
    let numbers = [Arg::Int(-2), Arg::Float(0.5), Arg::Float(0.25), Arg::Float(8.0), Arg::Bool(true)];
    let options = numbers.into_iter().chain([Arg::Sizes(vec![2]), Arg::Sizes(vec![100, 10])]);
    options.fold(kernel.noise(F16, &[], 1.0..1.0), |case, arg| case.option(arg)).gives(&[&[17.75, 117.75]]);
}
