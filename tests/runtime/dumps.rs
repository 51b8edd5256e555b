//! Which type parameters a dump's element type goes to.

use gatherfuse::{DType, Emit};
use gatherfuse_runtime::testing::every_ptx;

use crate::check_error;

gatherfuse::kernel! {
    fn floats<T: Float>(x: T[N]) -> f32[N] {
        out[n] = x[n] as f32;
    }

    fn elements<E: Element>(x: E[N]) -> f32[N] {
        out[n] = x[n] as f32;
    }

    fn both<T: Float, E: Element>(x: T[N], y: E[N]) -> f32[N] {
        out[n] = x[n] as f32 + y[n] as f32;
    }
}

#[test]
fn a_float_goes_to_the_float_parameters_first_and_an_integer_to_the_others() {
    for (kernel, dtype, [floats, others]) in [
        (elements::kernel(), DType::F16, [DType::F32, DType::F16]),
        (elements::kernel(), DType::U8, [DType::F32, DType::U8]),
        (both::kernel(), DType::F16, [DType::F16, DType::F32]),
        (both::kernel(), DType::F64, [DType::F64, DType::F64]),
        (both::kernel(), DType::Bool, [DType::F32, DType::Bool]),
    ] {
        assert_eq!(kernel.dump(Emit::Ptx, dtype).ok(), every_ptx(kernel, floats, others).next(), "{kernel}, {dtype}");
    }
    check_error(
        floats::kernel().dump(Emit::Ptx, DType::U8),
        "floats: `dtype` is u8, but must be f16, bf16, f32 or f64",
    );
}
