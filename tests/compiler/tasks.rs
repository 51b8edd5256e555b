//! One image with few channels still has work for many cores.

use gatherfuse_ir::guards::Oracle;
use gatherfuse_ir::interpret::Bindings;
use gatherfuse_ir::passes::autodiff::differentiate;
use gatherfuse_ir::{Graph, Scalar};
use gatherfuse_runtime::testing::Width;
use gatherfuse_schedule::loops::{Geometry, Input};
use gatherfuse_schedule::{Target, compile};

const CORES: usize = 16;

const POOL: &str = "fn pool(x: f32[C, H, W], steps: i64[K], size: [P, Q]) -> f32[K, C, P, Q] {
    out[k, c, p, q] = sum(i in 0..steps[k], j in 0..steps[k] => x[c, p * steps[k] + i, q * steps[k] + j]);
}";
const WARP: &str = "fn warp(x: f32[C, H, W], at: f32[P, Q, 2]) -> f32[C, P, Q] {
    out[c, p, q] = bilinear(x[c], at[p, q, 0], at[p, q, 1]);
}";
const GROUPED: &str = "fn grouped(x: f32[C, L], at: i64[K, G, D]) -> f32[K, G, D] {
    out[k, g in 0..G, d in 0..D] = x[g * D + d, at[k, g, d]];
}";

fn graph(source: &str) -> Graph {
    let graphs = gatherfuse_syntax::check_text(source, &mut |_| unreachable!());
    graphs.unwrap_or_else(|mistake| panic!("{}", mistake.message)).remove(0)
}

/// With respect to the first input.
fn backward(forward: &Graph) -> Graph {
    differentiate(forward, &Vec::from_iter(forward.signature.inputs().take(1))).unwrap()
}

/// The threads that the last launch keeps busy.
fn busy(graph: &Graph, sizes: &[(&str, i64)]) -> usize {
    let last = *geometries(graph, sizes, Target::Cpu).last().unwrap();
    last.workers.min(last.tasks)
}

fn geometries(graph: &Graph, sizes: &[(&str, i64)], target: Target) -> Vec<Geometry<usize>> {
    let size = |name: &str| Scalar::I64(sizes.iter().find(|size| size.0 == name).unwrap().1);
    let bindings =
        Bindings { dtypes: vec![], symbols: graph.signature.symbols.iter().map(|symbol| size(&symbol.name)).collect() };
    let prepared = compile(graph, target, true, Oracle::of_call(&bindings));
    let program = prepared.lower(&prepared.variant(&bindings, &|_, _| None, Width::widest()));
    let answer = |input| match input {
        Input::Symbol(symbol) => bindings.symbols[symbol],
        Input::Threads => Scalar::I64(CORES as i64),
        _ => Scalar::I64(0),
    };
    program.kernels.iter().map(|kernel| kernel.evaluate(answer).geometry).collect()
}

#[test]
fn tables_fill_every_core_both_ways() {
    let forward = graph(POOL);
    let backward = backward(&forward);
    for (channels, side, boxes, bins) in [(1, 2000, 1, 56), (3, 2000, 1, 28), (1, 800, 100, 7), (3, 100, 1000, 7)] {
        let sizes = [("C", channels), ("H", side), ("W", side), ("K", boxes), ("P", bins), ("Q", bins)];
        assert_eq!(busy(&forward, &sizes), CORES, "{sizes:?}");
        assert_eq!(busy(&backward, &sizes), CORES, "{sizes:?}");
    }
}

#[test]
fn a_sweep_fills_every_core() {
    assert_eq!(busy(&graph(WARP), &[("C", 1), ("H", 512), ("W", 512), ("P", 512), ("Q", 512)]), CORES);
}

#[test]
fn a_scatter_into_grouped_channels_fills_every_core() {
    let sizes = [("C", 64), ("L", 10_000), ("K", 1000), ("G", 8), ("D", 8)];
    assert_eq!(busy(&backward(&graph(GROUPED)), &sizes), CORES);
}

#[test]
fn a_long_sum_is_shared_among_threads_and_blocks() {
    let total = graph("fn f(x: f32[N, C]) -> f32[] { out = sum(i, c => x[i, c]); }");
    for (rows, columns) in [(1, 10_000_000), (10_000_000, 1), (3000, 3000)] {
        let [cpu, gpu] =
            [Target::Cpu, Target::Cuda].map(|target| geometries(&total, &[("N", rows), ("C", columns)], target));
        assert!(cpu.iter().any(|launch| launch.workers.min(launch.tasks) == CORES), "{rows} x {columns}: {cpu:?}");
        assert!(gpu.iter().any(|launch| launch.tasks > 10), "{rows} x {columns}: {gpu:?}");
    }
}

#[test]
fn any_number_of_block_reductions_fits_shared_memory() {
    let searches = Vec::from_iter((0..20).map(|shift| format!("argmax(i => x[i + {shift}])")));
    let source =
        format!("fn f(x: f64[N]) -> i64[] {{ out = {}; }}", searches.join(" + ").replace("i =>", "i in 0..N =>"));
    let launches = geometries(&graph(&source), &[("N", 100_000)], Target::Cuda);
    assert!(launches.iter().all(|launch| launch.scratch_bytes == 4096), "{launches:?}");
}
