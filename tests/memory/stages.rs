//! Stored `let`s whose lifetimes do not overlap share their memory.

use gatherfuse::ndarray::Array2;
use gatherfuse::{Arg, DType, Kernel, View};

use crate::counting;

const ROWS: usize = 1 << 14;
const STAGE_BYTES: usize = 4 * ROWS;

/// Each stage is a reduction that reads the one before backwards, so it cannot overwrite it.
/// The output also reads the first.
fn chain(length: usize) -> Kernel {
    let stage = |i| format!("#[store] let s{i}[n] = sum(c => x[n, c] * s{}[N - 1 - n]) / 4;", i - 1);
    let (stages, last) = (String::from_iter((1..length).map(stage)), length - 1);
    let source = format!(
        "fn chain(x: f32[N, C]) -> f32[N, C] {{
            #[store] let s0[n] = sum(c => x[n, c]); {stages} out[n, c] = x[n, c] * s{last}[n] + s0[n];
        }}"
    );
    gatherfuse::compile(&source).unwrap().remove(0)
}

#[test]
fn a_chain_of_any_length_takes_the_memory_of_the_stages_that_live_at_once() {
    let _turn = counting::turn();
    let x = Array2::from_shape_fn((ROWS, 8), |(n, c)| ((n * 7 + c * 3) % 11) as f32 / 10.0);
    for length in [3, 20] {
        let kernel = chain(length);
        let call = || kernel.call([View::from(&x).into()]).threads(1);
        assert_eq!(call().plan_cuda().unwrap().workspace_bytes / STAGE_BYTES, 3);
        assert_eq!(call().unfused(usize::MAX).plan_cuda().unwrap().workspace_bytes / STAGE_BYTES, length);

        let [fused, unfused] = [call(), call().unfused(usize::MAX)].map(|call| call.run().unwrap().remove(0));
        assert_eq!(fused.as_array::<f32>(), unfused.as_array::<f32>());
        let (plan, peak) = (call().plan().unwrap(), counting::peak(|| drop(call().run().unwrap())));
        assert!(peak <= plan.output_bytes + plan.workspace_bytes, "{peak} for {plan:?}");
        assert!(plan.workspace_bytes < 5 * STAGE_BYTES, "{plan:?}");
    }
}

#[test]
fn a_plan_allows_for_the_arguments_of_many_launches() {
    let _turn = counting::turn();
    let (x, stages) =
        (Array2::<f32>::zeros((4, 2)), (1..=60).map(|i| format!("let s{i}[n] = s{}[n] + x[n, 0];", i - 1)));
    let source = format!(
        "fn f(x: f32[N, C]) -> f32[N] {{ let s0[n] = x[n, 1]; {} out[n] = s60[n]; }}",
        String::from_iter(stages)
    );
    let kernel = gatherfuse::compile(&source).unwrap().remove(0);
    let call = kernel.call([View::from(&x).into()]).threads(1).unfused(usize::MAX);
    call.run().unwrap();
    let (plan, peak) = (call.plan().unwrap(), counting::peak(|| drop(call.run().unwrap())));
    assert!(peak <= plan.output_bytes + plan.workspace_bytes, "{peak} for {plan:?}");
}

#[test]
fn a_hidden_layer_of_any_size_takes_a_bounded_workspace_both_ways() {
    let source = "#[grad(x, first, second)] fn mlp(x: f32[P, C], first: f32[C, H], second: f32[H, C]) -> f32[P, C] {
        let hidden[p, h] = tanh(sum(c => x[p, c] * first[c, h]));
        out[p, c] = sum(h => hidden[p, h] * second[h, c]);
    }";
    let (_turn, kernel) = (counting::turn(), gatherfuse::compile(source).unwrap().remove(0));
    // Whole, the layer would take 20 MiB and 20 GiB.
    for (points, is_run) in [(5 << 10, true), (5 << 20, false)] {
        let shapes = [[points, 32], [points, 32], [32, 1024], [1024, 32]];
        for (kernel, shapes) in [(&kernel, &shapes[1..]), (kernel.backward().unwrap(), &shapes)] {
            let call = kernel.call(shapes.iter().map(|shape| Arg::Shape(DType::F32, shape.to_vec()))).threads(2);
            let plan = call.plan().unwrap();
            assert!(
                call.explain().unwrap().contains("for each chunk(P)") && plan.workspace_bytes < 32 << 20,
                "{plan:?}"
            );
            if is_run {
                let tensors = Vec::from_iter(shapes.iter().map(|&shape| Array2::from_elem(shape, 0.01f32)));
                let call = kernel.call(tensors.iter().map(|tensor| View::from(tensor).into())).threads(2);
                call.run().unwrap();
                assert!(counting::peak(|| drop(call.run().unwrap())) <= plan.output_bytes + plan.workspace_bytes);
            }
        }
    }
}

#[test]
fn a_scan_whose_every_row_is_large_and_a_maximum_of_sums_take_little_workspace() {
    let compositing = "#[grad(x)] fn f(x: f32[G, 2], size: [H, W]) -> f32[H, W] {
        let alpha[v in 0..H, u in 0..W, g] = exp(-abs(v - x[g, 0]) - abs(u - x[g, 1]));
        out[v, u] = sum(g => g * alpha[v, u, g] * prod(j in 0..g => 1 - alpha[v, u, j]));
    }";
    let pillars = "#[grad(x)] fn f(x: f32[P, 4], size: [S, C]) -> f32[S, C] {
        for p, c in 0..C { out[x[p, 0] as i64, c] max= sum(e => x[p, e] * (c + e)); }
    }";
    let _turn = counting::turn();
    // Whole, each stage would take 4 GiB or more.
    for (source, x, size) in [(compositing, [10_000, 2], [512, 512]), (pillars, [4_000_000, 4], [10_000, 256])] {
        let kernel = gatherfuse::compile(source).unwrap().remove(0);
        let args = [Arg::Shape(DType::F32, size.into()), Arg::Shape(DType::F32, x.into()), Arg::Sizes(size.into())];
        for call in [kernel.call(args[1..].to_vec()), kernel.backward().unwrap().call(args.clone())] {
            assert!(call.plan().unwrap().workspace_bytes < 256 << 20, "{}", call.explain().unwrap());
        }
    }
}
