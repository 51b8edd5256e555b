//! Derivatives of higher orders, and forward mode.

use gatherfuse::DType::*;

use super::case::case;

#[test]
fn a_backward_can_be_differentiated_again() {
    let kernel = case(
        "#[grad(x, w)] fn f(x: f64[C, L], w: f64[K, I], at: i64[K, I]) -> f64[K, C] {
            let scale[k] = max(i => w[k, i]);
            out[k, c] = sum(i => w[k, i] * x[c, at[k, i]]) / scale[k];
        }",
    );
    let call = kernel.noise(F64, &[9, 4], -1.0..1.0).noise(F64, &[5, 3], 1.0..2.0).noise(I64, &[5, 3], -2.0..5.0);
    call.differentiates();
    call.backward().differentiates();
    call.backward().backward().differentiates();
    // The incoming gradient, and both inputs.
    assert_eq!(Vec::from_iter(call.backward().kernel().differentiable()), [0, 1, 2]);
}

#[test]
fn forward_mode_has_derivatives_of_its_own() {
    let kernel = case(
        "#[grad(x, w)] fn f(x: f64[K], w: f64[K], at: i64[K]) -> (cells: f64[4], odd: i64[K], wave: f64[K]) {
            for k { cells[at[k]] += w[k] * exp(x[k]); }
            odd[k] = at[k] % 2;
            wave[k] = sin(x[k - 1] * x[k]);
        }",
    );
    let call = kernel.noise(F64, &[9], -1.0..1.0).noise(F64, &[9], 1.0..2.0).noise(I64, &[9], -1.0..5.0);
    assert_eq!(
        call.tangent().kernel().to_string(),
        "fn f_tangent(tangent_x: f64[K], tangent_w: f64[K], x: f64[K], w: f64[K], at: i64[K]) \
         -> (tangent_cells: f64[4], tangent_wave: f64[K])"
    );
    assert_eq!(Vec::from_iter(call.kernel().tangent_for(&[1]).unwrap().outputs()), ["tangent_cells"]);
    assert!(call.kernel().tangent_for(&[2]).is_none() && call.kernel().tangent_for(&[]).is_none());
    call.has_tangents();
    call.tangent().differentiates();
    call.tangent().has_tangents();
    call.backward().has_tangents();
}

#[test]
fn a_list_has_tangents() {
    let kernel =
        case("#[grad(xs)] fn f(xs: [f64[N[L]]; L]) -> f64[L] { out[l] = sum(n in 0..N[l] => cos(xs[l, n])); }");
    kernel.noises(F64, &[[3], [1], [7]]).has_tangents();
}

#[test]
fn a_derivative_that_is_zero_gives_zeros() {
    let kinked = case("#[grad(x)] fn f(x: f64[N]) -> f64[N] { out[i] = abs(x[i]); }").list(F64, &[-2.0, 3.0]);
    kinked.backward().backward_of_sum().gives(&[&[-1.0, 1.0], &[0.0, 0.0]]);

    let unread = case("#[grad(x)] fn f(x: f64[2]) -> f64[] { let y[i] = x[i]; out = y[7]; }").list(F64, &[1.0, 2.0]);
    unread.backward().backward().gives(&[&[0.0]]);
    unread.tangent().gives(&[&[0.0]]);
}

/// On a GPU the sines are stored, and one of them has the axis of another as a field.
#[test]
fn stages_that_share_a_launch_keep_their_axes_apart() {
    let source = "#[grad(x)] fn f(x: f64[R, C]) -> f64[2] {
        let once[r in 0..R, c in 0..C] = 0.5 * x[r, c] + 0.25 * x[r, c - 1];
        #[store] let twice[r in 0..R, c in 0..C] = 0.5 * once[r, c] + 0.25 * once[r, c - 1];
        let pooled[r in 0..R, c in 0..C] = atan(sum(j in 0..2 => sin(twice[r, 2 * c + j])));
        out[i] = -pooled[i / 2, 0];
    }";
    case(source).noise(F64, &[1, 3], -1.0..1.0).backward().backward().agrees();
}

/// The inner minimum is taken where the outer one, a scan, ends. No check can know how long its range is there.
#[test]
fn a_range_at_a_position_that_a_scan_gives() {
    let source = "#[grad(x)] fn f(x: f64[R, C]) -> f64[C] {
        #[store] let later[r in 0..R, c in 0..C] = atan(min(d in 0..C - c => cos(x[R - 1 - r, d])));
        let earlier[r in 0..R, c in 0..C] = atan(min(d in 0..c => cos(later[r, d])));
        out[c] = x[1, c] * earlier[c + 0, c];
    }";
    let call = case(source).noise(F64, &[5, 2], -1.0..1.0);
    call.differentiates();
    call.has_tangents();
    call.backward().backward().agrees();
}
