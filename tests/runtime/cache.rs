//! A kernel compiles once for each variant, and sizes make few variants.

use std::sync::Barrier;
use std::thread;

use gatherfuse::ndarray::{Array2, Array4, array};
use gatherfuse::ops::roi_align;
use gatherfuse::{Arg, Kernel, Tensor};
use gatherfuse_runtime::interop::graph;

fn fresh_kernel() -> Kernel {
    let source =
        "fn pick<T: Float>(table: T[V, D], ids: i64[B, L]) -> T[B, D] { out[b, d] = sum(l => table[ids[b, l], d]); }";
    gatherfuse::compile(source).unwrap().remove(0)
}

#[test]
fn threads_that_call_one_kernel_at_once_compile_it_once() {
    const CALLERS: usize = 16;
    let (kernel, start) = (fresh_kernel(), Barrier::new(CALLERS));
    let call = |caller: usize| {
        let table = Tensor::from(Array2::from_elem((2, 64), caller as f32));
        let ids = Tensor::from(Array2::<i64>::ones((1000, 3)));
        start.wait();
        let sums = kernel.call([(&table).into(), (&ids).into()]).threads(1 + caller % 4).run().unwrap().remove(0);
        assert_eq!(sums.into_array::<f32>().unwrap(), Array2::from_elem((1000, 64), 3.0 * caller as f32).into_dyn());
    };
    thread::scope(|scope| (0..CALLERS).for_each(|caller| drop(scope.spawn(move || call(caller)))));
    assert_eq!(kernel.compilations(), 1);
}

#[test]
fn a_plan_compiles_nothing_and_each_dtype_compiles_once() {
    let (kernel, ids) = (fresh_kernel(), Tensor::from(array![[0i64]]));
    for (before, table) in [Tensor::from(array![[1f32]]), Tensor::from(array![[1f64]])].iter().enumerate() {
        let call = kernel.call([Arg::from(table), Arg::from(&ids)]);
        call.plan().unwrap();
        assert_eq!(kernel.compilations(), before);
        call.run().and_then(|_| call.run()).unwrap();
        assert_eq!(kernel.compilations(), before + 1);
    }
}

#[test]
fn a_hundred_shapes_compile_a_handful_of_variants() {
    // A copy, as other tests add to the counts of the library's own.
    let forward = &gatherfuse_runtime::from_graph(graph(roi_align::kernel()).clone());
    let backward = forward.backward().unwrap();
    for step in 0..100 {
        let shape = [1 + step % 4, 1 + step, 1 + step * 7 % 23, 1 + step * 11 % 29];
        let (bins, ratio, aligned) = ([1 + step % 3, 1 + step % 5], step as i64 % 4, step % 2 == 0);
        let rois = Array2::from_shape_fn((step % 13, 5), |(_, n)| n as f32);
        let (input, rois) = (Tensor::from(Array4::<f32>::ones(shape)), Tensor::from(rois));
        let options = [Arg::Sizes(bins.into()), Arg::Float(0.5), Arg::Int(ratio), Arg::Bool(aligned)];
        let args = || [Arg::from(&input), Arg::from(&rois)].into_iter().chain(options.clone());
        let output = forward.call(args()).run().unwrap().remove(0);
        backward.call([Arg::from(&output)].into_iter().chain(args())).run().unwrap();
    }
    for kernel in [forward, backward] {
        assert!((1..=4).contains(&kernel.compilations()), "{} compiled {} times", kernel.name(), kernel.compilations());
    }
}
