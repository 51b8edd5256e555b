//! Launches: argument packing, limits, faults, schedules and counters.

use std::collections::HashSet;

use cudarc::driver::sys::{CUfunction_attribute::*, CUresult::*};
use cudarc::driver::{LaunchConfig, PushKernelArg};
use gatherfuse_cuda_stand_in::{Counters, counters};

use crate::harness::{address, affine, code, function, open, shape};

#[test]
fn parallel_threads_get_their_own_results_and_counts() {
    let work = |ordinal| {
        let context = open(ordinal);
        let stream = context.default_stream();
        let before = counters();
        let function = function(&context, "affine");
        let values = stream.alloc_zeros::<f32>(512).unwrap();
        for _ in 0..10 {
            assert_eq!(affine(&stream, &function, address(&values), shape(2, 256)), CUDA_SUCCESS);
        }
        stream.synchronize().unwrap();
        assert_eq!(stream.clone_dtoh(&values).unwrap(), [1023.0; 512]);
        let expected = Counters {
            launches: 10,
            allocations: 1,
            copies: 1,
            memsets: 1,
            synchronisations: 1,
            module_loads: 1,
            // cudarc allocates from the default pool, on the device that has one.
            unkept_allocations: (context.ordinal() == 0).into(),
            instructions: 10 * 512 * 12,
            longest_warp_instructions: 10 * 12,
        };
        assert_eq!(counters() - before, expected);
    };
    std::thread::scope(|scope| {
        for index in 0..4 {
            scope.spawn(move || work(index % 2));
        }
    });
}

#[test]
fn limits_are_enforced() {
    let context = open(0);
    let (stream, function) = (context.new_stream().unwrap(), function(&context, "affine"));
    let values = stream.alloc_zeros::<f32>(1).unwrap();
    let launch = |shape| affine(&stream, &function, address(&values), shape);
    let shared = |shared_mem_bytes| LaunchConfig { shared_mem_bytes, ..shape(1, 1) };
    for refused in [
        shape(0, 1),
        shape(1, 0),
        shape(1 << 31, 1),
        shape(1, 257),
        LaunchConfig { grid_dim: (1, 65536, 1), ..shape(1, 1) },
        LaunchConfig { block_dim: (1, 1, 65), ..shape(1, 1) },
        shared(48 * 1024 + 1),
    ] {
        assert_eq!(launch(refused), CUDA_ERROR_INVALID_VALUE, "{refused:?}");
    }
    assert_eq!(launch(shared(48 * 1024)), CUDA_SUCCESS);
    let opt_in = |bytes| code(function.set_attribute(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, bytes));
    assert_eq!(opt_in(96 * 1024 + 1), CUDA_ERROR_INVALID_VALUE);
    assert_eq!(opt_in(96 * 1024), CUDA_SUCCESS);
    assert_eq!(launch(shared(96 * 1024)), CUDA_SUCCESS);
}

#[test]
fn faults_fail_the_launch() {
    let context = open(0);
    let (stream, function) = (context.default_stream(), function(&context, "affine"));
    let launch = |values, threads| affine(&stream, &function, values, shape(1, threads));
    let values = stream.alloc_zeros::<f32>(7).unwrap();
    let start = address(&values);
    assert_eq!(launch(start, 8), CUDA_ERROR_ILLEGAL_ADDRESS);
    assert_eq!(launch(start, 7), CUDA_SUCCESS);
    drop(values);
    assert_eq!(launch(start, 7), CUDA_ERROR_ILLEGAL_ADDRESS);
    // SAFETY: only the kernel reads it, and the stand-in stops that.
    let unwritten = unsafe { stream.alloc::<f32>(1) }.unwrap();
    assert_eq!(launch(address(&unwritten), 1), CUDA_ERROR_LAUNCH_FAILED);
}

#[test]
fn devices_keep_their_memory_and_functions_apart() {
    let (first, second) = (open(0), open(1));
    let values = first.default_stream().alloc_zeros::<f32>(1).unwrap();
    let launch = |owner| affine(&second.default_stream(), &function(owner, "affine"), address(&values), shape(1, 1));
    assert_eq!(launch(&second), CUDA_ERROR_ILLEGAL_ADDRESS);
    assert_eq!(launch(&first), CUDA_ERROR_INVALID_HANDLE);
}

#[test]
fn repeated_launches_are_scheduled_differently() {
    let context = open(0);
    let (stream, race) = (context.default_stream(), function(&context, "race"));
    let mut word = stream.alloc_zeros::<u32>(1).unwrap();
    let winner = |_| {
        // SAFETY: the argument matches the entry.
        unsafe { stream.launch_builder(&race).arg(&mut word).launch(shape(1, 64)) }.unwrap();
        stream.clone_dtoh(&word).unwrap()[0]
    };
    assert!((0..20).map(winner).collect::<HashSet<_>>().len() > 1);
}
