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

/// The toolkit has a `libcuda.so` that is only for linking. Here that name leads to a library with none of the calls.
#[test]
fn the_driver_is_found_behind_the_toolkit_s_stub() {
    let folder = Folder::new();
    let mappings = std::fs::read_to_string("/proc/self/maps").unwrap();
    let no_driver = mappings.split_whitespace().find(|word| word.contains("/libgcc_s")).unwrap();
    for (name, file, library) in [
        ("stubs", "libcuda.so", no_driver.into()),
        ("driver", "libcuda.so.1", gatherfuse_cuda_stand_in::library_path()),
    ] {
        std::fs::create_dir(folder.path(name)).unwrap();
        std::os::unix::fs::symlink(library, folder.path(name).join(file)).unwrap();
    }
    let path = std::env::join_paths(["stubs", "driver"].map(|name| folder.path(name))).unwrap();
    let output = folder.command(&format!("{POOL} --out y.npy --device cuda")).env("LD_LIBRARY_PATH", path).output();
    assert_eq!(String::from_utf8_lossy(&output.unwrap().stderr), "");
    assert_eq!(folder.load::<f32>("y.npy").1, [1.5]);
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

#[test]
fn the_stand_in_prints_the_counts_of_a_workload_that_is_cut_down() {
    let folder = with_driver();
    let mut command = folder.command("bench one_box --size C=4 --once --device cuda");
    let output = command.env("GATHERFUSE_STAND_IN_COUNTERS", "1").output().unwrap();
    let table = String::from_utf8(output.stdout).unwrap();
    let names = Vec::from_iter(table.lines().filter_map(|line| line.split_whitespace().last()));
    assert!(
        output.status.success() && names[0] == "launch" && names[names.len() - 1].ends_with("grad_input"),
        "{table}"
    );
}
