//! Where two NaNs meet, the order of the operands decides the sign. No choice of a schedule may show in that.

use gatherfuse::ndarray::{Array1, Array3, ArrayView3, s};
use gatherfuse::{Arg, Kernel, View};
use gatherfuse_runtime::testing::{Width, with_width};

/// Neighbours of opposite infinities give a negative NaN, and then meet a positive one.
fn image() -> Array3<f32> {
    Array3::from_shape_fn([32, 9, 70], |(c, y, x)| [f32::INFINITY, f32::NEG_INFINITY, f32::NAN][(c + y + x) % 3])
}

#[track_caller]
fn check(kernel: &Kernel) {
    let (image, weights) = (image(), Array1::<f32>::ones(5));
    let bits = |x: ArrayView3<f32>, width, threads| {
        let args: [Arg; 2] = [View::from(x).into(), View::from(weights.view()).into()];
        let output = with_width(kernel.call(args).threads(threads), width).run().unwrap().remove(0);
        output.into_array::<f32>().unwrap().mapv(f32::to_bits)
    };
    let expected = bits(image.view(), Width::Portable, 1);
    assert!(expected.iter().any(|&bits| f32::from_bits(bits).is_nan()));
    let spread = Array3::from_shape_fn([32, 9, 140], |(c, y, x)| image[[c, y, x / 2]]);
    let channels_last = Array3::from_shape_fn([9, 70, 32], |(y, x, c)| image[[c, y, x]]);
    for x in [image.view(), spread.slice(s![.., .., ..;2]), channels_last.view().permuted_axes([2, 0, 1])] {
        for (width, threads) in Width::available().flat_map(|width| [(width, 1), (width, 64)]) {
            assert!(bits(x, width, threads) == expected, "{kernel}: {:?}, {width:?}, {threads} threads", x.strides());
        }
    }
}

#[test]
fn a_sum_has_one_nan_at_any_strides_width_and_threads() {
    for (name, body) in [
        ("stencil", "sum(k => w[k] * x[c, y, i + k])"),
        ("rows", "sum(k => w[k] * x[c, y + k, i]) * x[c, y, i]"),
        ("dot", "sum(j => x[c, y, j] * x[c, 0, j]) + w[0] * i"),
        ("taps", "sum(k => w[k] * x[c, y, (i * 0.9) as i64 + k])"),
        ("product", "prod(k in 0..K => x[c, y, i + k] + x[c, y, i + k + 1] * w[k])"),
        ("patch", "(w[0] + i) * x[c, y, (i * 0.9) as i64] + x[0, 0, i] * x[c, y, (i * 0.9) as i64 + 1]"),
        (
            "blend",
            "sum(a in 0..2, b in 0..2 => (w[a] + x[0, y, i] * b) * x[c, (i * 0.1) as i64 + a, (i * 0.9) as i64 + b])",
        ),
    ] {
        let source = format!("fn {name}(x: f32[C, H, W], w: f32[K]) -> f32[C, H, W] {{ out[c, y, i] = {body}; }}");
        check(&gatherfuse::compile(&source).unwrap()[0]);
    }
}

#[test]
fn so_has_a_scatter_of_patches_into_any_layout() {
    let source = "fn f(x: f32[C, H, W]) -> f32[C, 120, 120] {
        for c, y, i, a in 0..2 { out[c, y / 2, (i * 0.1) as i64 + a] += x[c, y, i] * (x[0, y, i] + a); }
    }";
    let (kernel, image) = (&gatherfuse::compile(source).unwrap()[0], image());
    let bits = |mut output: Array3<f32>, width| {
        with_width(kernel.call([Arg::from(View::from(image.view()))]), width).run_into([output.view_mut()]).unwrap();
        output.slice(s![.., ..5, ..9]).mapv(f32::to_bits)
    };
    for width in Width::available() {
        for output in [Array3::zeros([32, 120, 120]), Array3::zeros([120, 120, 32]).permuted_axes([2, 0, 1])] {
            let found = bits(output, width);
            assert!(found.iter().all(|&bits| bits == 0 || bits == f32::NAN.to_bits()), "{width:?}");
            assert_eq!(found[[0, 0, 0]], f32::NAN.to_bits());
        }
    }
}
