//! Module loads that fail, and their logs.

use std::ffi::{CStr, CString};

use cudarc::driver::sys::{self, CUjit_option::*, CUresult, CUresult::*};
use gatherfuse_cuda_stand_in::{FORCED_FAILURE_LOG, fail_next_module_load};

use crate::harness::{KERNELS, code, open};

fn load(text: &str, log_capacity: usize) -> (CUresult, String) {
    let _context = open(0);
    let text = CString::new(text).unwrap();
    let mut log = vec![b'?'; log_capacity];
    let mut options = [CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, CU_JIT_ERROR_LOG_BUFFER];
    let mut values = [std::ptr::without_provenance_mut(log.len()), log.as_mut_ptr().cast()];
    let mut module = std::ptr::null_mut();
    // SAFETY: there are two options, and the log is as large as they say.
    let status = unsafe {
        sys::cuModuleLoadDataEx(&mut module, text.as_ptr().cast(), 2, options.as_mut_ptr(), values.as_mut_ptr())
    };
    (status, CStr::from_bytes_until_nul(&log).unwrap().to_str().unwrap().into())
}

#[test]
fn parse_errors_reach_the_log() {
    let (status, log) = load(&KERNELS.replace("fma.rn", "fma"), 200);
    assert_eq!(status, CUDA_ERROR_INVALID_PTX);
    assert!(log.starts_with("line 21: `fma.f32`"), "{log}");
    assert_eq!(load(&KERNELS.replace("job[16]", "job[4096]"), 7), (CUDA_ERROR_INVALID_PTX, "line 6".into()));
}

#[test]
fn a_forced_failure_happens_once() {
    fail_next_module_load();
    assert_eq!(load(KERNELS, 200), (CUDA_ERROR_INVALID_PTX, FORCED_FAILURE_LOG.into()));
    assert_eq!(load(KERNELS, 200), (CUDA_SUCCESS, String::new()));
}

#[test]
fn a_missing_entry_is_not_found() {
    let module = open(0).load_module(KERNELS.into()).unwrap();
    assert_eq!(code(module.load_function("absent")), CUDA_ERROR_NOT_FOUND);
}
