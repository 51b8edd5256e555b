//! Memory plans: that calls keep to them, that they are small, and that the unfused mode keeps to its budget.

mod counting;
mod detection;
mod problem;
mod stages;

use gatherfuse::{DType, Error};

use problem::{Problem, WORKLOADS};

const MIB: usize = 1 << 20;

#[global_allocator]
static ALLOCATOR: counting::Allocator = counting::Allocator;

/// After a first call has compiled the kernel and started the threads, a call allocates what its plan says.
#[track_caller]
fn check_kept(problem: Problem, is_fused: bool) {
    let data = problem.data();
    for threads in [1, 2, 3, 8] {
        for call in problem.calls(Some(&data)) {
            let call = if is_fused { call } else { call.unfused(usize::MAX) }.threads(threads);
            let plan = call.plan().unwrap();
            let output = call.run().unwrap().remove(0);
            assert_eq!(plan.output_bytes, output.shape().iter().product::<usize>() * problem.dtype.bytes());
            let (peak, planned) =
                (counting::peak(|| drop(call.run().unwrap())), plan.output_bytes + plan.workspace_bytes);
            assert!(
                peak <= planned && planned - peak < 64 << 10,
                "{problem:?}, {threads} threads: {peak} for {plan:?}"
            );
        }
    }
}

#[track_caller]
fn check_small(problem: Problem, limit: usize) {
    for dtype in [DType::F32, DType::F64, DType::F16] {
        let bytes =
            Problem { dtype, ..problem }.calls(None).map(|call| call.threads(2).plan().unwrap().workspace_bytes);
        println!("{dtype} {:?}, {} boxes: {bytes:?} bytes forward and backward", problem.shape, problem.boxes);
        assert!(bytes.iter().all(|&bytes| bytes <= limit), "{problem:?} in {dtype} needs {bytes:?}");
    }
}

#[test]
fn fused_calls_keep_to_their_plans() {
    let _turn = counting::turn();
    for problem in [
        Problem::new([2, 70, 40, 50], 100, [7, 7], 2),
        Problem::new([3, 1, 200, 300], 50, [28, 28], -1),
        Problem::new([2, 9, 8, 8], 10_000, [2, 2], -1),
        Problem::new([2, 9, 8, 8], 0, [2, 2], -1),
        Problem { dtype: DType::F16, ..Problem::new([1, 32, 200, 200], 2, [70, 300], -1) },
    ] {
        check_kept(problem, true);
    }
}

#[test]
fn unfused_calls_keep_to_their_plans() {
    let _turn = counting::turn();
    for (dtype, ratio) in [(DType::F32, 2), (DType::F32, -1), (DType::F16, -1)] {
        check_kept(Problem { dtype, ..Problem::new([2, 8, 30, 40], 30, [7, 7], ratio) }, false);
    }
}

#[test]
fn a_call_into_the_callers_output_takes_only_the_workspace() {
    let _turn = counting::turn();
    let problem = Problem::new([2, 70, 40, 50], 100, [7, 7], 2);
    for call in problem.calls(Some(&problem.data())) {
        let mut output = call.run().unwrap().remove(0).into_array::<f32>().unwrap();
        assert!(counting::peak(|| call.run_into([&mut output]).unwrap()) <= call.plan().unwrap().workspace_bytes);
    }
}

#[test]
fn a_fused_plan_needs_no_data() {
    let _turn = counting::turn();
    let problem = Problem::new([2, 70, 40, 50], 100, [7, 7], -1);
    let data = problem.data();
    let [with, without] = [Some(&data), None].map(|data| problem.calls(data).map(|call| call.plan().unwrap()));
    assert_eq!(with, without);
}

#[test]
fn the_workloads_need_at_most_32_mib() {
    let _turn = counting::turn();
    WORKLOADS.into_iter().for_each(|problem| check_small(problem, 32 * MIB));
}

#[test]
fn ten_times_the_boxes_or_a_huge_plane_need_at_most_64_mib() {
    let _turn = counting::turn();
    for problem in WORKLOADS {
        check_small(Problem { boxes: 10 * problem.boxes, ..problem }, 64 * MIB);
        check_small(Problem { shape: [1, 64, 4000, 4000], ..problem }, 64 * MIB);
    }
}

#[test]
fn unfused_refuses_to_pass_its_budget_and_says_what_it_needs() {
    let _turn = counting::turn();
    let problem = Problem::new([2, 16, 30, 40], 100, [7, 7], 2);
    let samples = 100 * 16 * (7 * 2) * (7 * 2) * size_of::<f32>() as u128;
    let data = problem.data();
    for (direction, name) in ["sample", "grad_sample"].into_iter().enumerate() {
        let call = |budget| problem.calls(Some(&data)).into_iter().nth(direction).unwrap().unfused(budget);
        let error = call(MIB).run().unwrap_err();
        let Error::OverBudget { needed, .. } = error else { panic!("{error}") };
        let message =
            format!("unfused, this needs {needed} bytes, of which `{name}` takes {samples}; the budget is {MIB}");
        assert_eq!(error.to_string(), message);
        assert!(counting::peak(|| assert!(call(needed as usize - 1).run().is_err())) < MIB);
        assert!(call(needed as usize).run().is_ok());
    }
}

#[test]
fn an_adaptive_unfused_plan_needs_the_data() {
    let _turn = counting::turn();
    for call in Problem::new([2, 16, 30, 40], 100, [7, 7], -1).calls(None) {
        let error = call.unfused(usize::MAX).plan().unwrap_err();
        assert!(matches!(error, Error::DependsOnData { .. }), "{error}");
    }
}

#[test]
fn a_workspace_that_cannot_be_allocated_is_an_error() {
    let _turn = counting::turn();
    let problem = Problem::new([1, 32, 200, 200], 1, [2, 2], -1);
    let data = problem.data();
    let [forward, _] = problem.calls(Some(&data));
    forward.run().unwrap();
    let error = counting::refusing_more_than(MIB, || forward.run()).unwrap_err();
    let Error::Allocation { bytes, .. } = error else { panic!("{error}") };
    assert_eq!(error.to_string(), format!("cannot allocate {bytes} bytes for the workspace"));
    assert!((MIB..=forward.plan().unwrap().workspace_bytes).contains(&(bytes as usize)));
}

#[test]
fn a_large_plane_takes_little_workspace_on_many_threads() {
    let _turn = counting::turn();
    for call in Problem::new([1, 256, 200, 304], 1000, [7, 7], 0).calls(None) {
        assert!(call.threads(16).plan().unwrap().workspace_bytes <= 32 * MIB);
    }
}
