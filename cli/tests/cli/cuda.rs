//! `--device cuda`, on the stand-in driver.

#![cfg(target_os = "linux")]

use serde_json::Value;

use crate::folder::{Folder, POOL};

pub fn with_driver() -> Folder {
    Folder::new().preloading(gatherfuse_cuda_stand_in::library_path())
}

#[test]
fn run_gives_the_cpu_s_files() {
    let folder = with_driver();
    let files = |options: &str| {
        folder.succeeds(&format!("{POOL} --out y.npy --grad g.npy --grad-out dx.npy {options}"));
        [folder.read("y.npy"), folder.read("dx.npy")]
    };
    for options in ["--device cuda", "--device cuda:1", "--device cuda --unfused"] {
        assert_eq!(files(options), files("--device cpu"), "{options}");
    }
}

#[test]
fn a_bad_row_or_device_writes_nothing() {
    let folder = with_driver();
    folder.fails(&format!("{POOL} --out y.npy --device cuda:2"), "there is no device cuda:2; the driver has 2");
    folder.fails(
        &format!("{POOL} --out y.npy --device gpu"),
        "invalid value 'gpu' for '--device <cpu|cuda[:N]>': give cpu",
    );
    folder.save("r.npy", "(1, 5)", &[3.0, 1.0, 1.0, 2.0, 2.0]);
    folder.fails(&format!("{POOL} --out y.npy --device cuda"), "roi_align: row 0 of `rois` has image index 3.0");
}

/// Whether or not this machine has a driver, it has no such device.
#[test]
fn without_the_device_nothing_moves_to_the_cpu() {
    // SAFETY: this only tries to load the driver's library.
    let has_driver = unsafe { cudarc::driver::sys::is_culib_present() };
    let cause = if has_driver { "" } else { "no NVIDIA driver was found: libcuda could not be loaded" };
    Folder::new().fails(&format!("{POOL} --out y.npy --device cuda:999"), cause);
    Folder::new().fails("bench --device cuda:999", cause);
}

#[test]
fn a_plan_and_a_dump_need_no_driver() {
    let plan =
        Folder::new().succeeds("plan roi_align --input 2,256,100,168 --rois 1024,5 --output-size 7 --device cuda");
    let fused: Vec<_> = plan.lines().filter_map(|line| line.strip_prefix("  fused workspace")).map(str::trim).collect();
    assert_eq!(fused, ["0 bytes (0 B)", "24704 bytes (24.1 KiB)"]);
    let ptx = Folder::new().succeeds("dump roi_align --backward --emit ptx");
    assert_eq!((ptx.matches(".version 6.3").count(), ptx.matches(".visible .entry").count()), (1, 3));
}

/// The interpreter's times mean nothing; the sizes do.
#[test]
fn bench_names_the_device_and_counts_its_memory() {
    let report: Value =
        serde_json::from_str(&with_driver().succeeds("bench one_box --json --device cuda --budget 1MiB")).unwrap();
    assert_eq!(report["device"], "cuda:0 (gatherfuse PTX interpreter)");
    let forward = &report["results"][0];
    assert_eq!(forward["fused"]["peak_bytes"], 256 * 48 * 64 * 4);
    assert!(forward["unfused"]["needed_bytes"].as_u64().unwrap() > 256 * 48 * 64 * 4);
}
