//! `bench`, on its smallest workload and on kernels with their arguments.

use serde_json::Value;

use crate::folder::{Folder, npy};

#[test]
fn json_has_times_and_peaks_within_the_plan() {
    let folder = Folder::new();
    let report: Value = serde_json::from_str(&folder.succeeds("bench one_box --json --threads 2")).unwrap();
    assert_eq!((&report["threads"], &report["budget_bytes"]), (&2.into(), &(4u64 << 30).into()));
    let plan =
        folder.succeeds("plan roi_align --input 1,256,48,64 --rois 1,5 --output-size 48,64 --aligned --threads 2");
    let plan: Vec<u64> = plan.split_whitespace().filter_map(|word| word.parse().ok()).collect();

    let rows = report["results"].as_array().unwrap();
    assert_eq!(Vec::from_iter(rows.iter().map(|row| &row["direction"])), ["forward", "backward"]);
    for (row, plan) in rows.iter().zip(plan.chunks(2)) {
        let (outputs, workspace, peak) = (plan[0], plan[1], |mode: &str| row[mode]["peak_bytes"].as_u64().unwrap());
        assert!(row["fused"]["median_ms"].as_f64().unwrap() > 0.0);
        assert!((outputs..=outputs + workspace).contains(&peak("fused")), "{row}");
        assert!(peak("unfused") >= 2 * outputs, "{row}");
    }
}

#[test]
fn the_table_shows_what_unfused_needs_when_over_budget() {
    let table = Folder::new().succeeds("bench one_box --budget 1MiB");
    let rows: Vec<Vec<_>> = table.lines().skip(3).map(|line| line.split_whitespace().collect()).collect();
    assert_eq!(rows.len(), 2, "{table}");
    for (row, direction) in rows.iter().zip(["forward", "backward"]) {
        assert_eq!([row[0], row[1], row[5], row[6], row[8]], ["one_box", direction, "-", "needs", "MiB"]);
        assert!(row[7].parse::<f64>().unwrap() >= 3.0, "{table}");
    }
}

#[test]
fn an_unknown_workload_lists_the_known_ones() {
    let known = "[possible values: box, mask, adaptive, yolo, one_box, mask_targets";
    Folder::new().fails("bench boxes", &format!("invalid value 'boxes' for '[WORKLOAD]'\n  {known}"));
}

#[test]
fn a_size_cuts_a_workload_down() {
    let folder = Folder::new();
    let report: Value = serde_json::from_str(&folder.succeeds("bench one_box --size C=1 --json --budget 0")).unwrap();
    assert!(report["results"][0]["fused"]["peak_bytes"].as_u64().unwrap() < 256 * 48 * 64, "{report}");
    folder.fails("bench one_box --size D=1", "workload `one_box`: no tensor has a size called `D`");
    folder.fails("bench one_box --size C=257", "workload `one_box`: `C` is 256, and can only be made smaller");
}

const BAG: &str = "#[grad(table)] fn bag<T: Float>(table: T[V, D], ids: i64[B, L]) -> T[B, D] {
    require[b, l](ids[b, l] != 3, \"no threes\");
    let rows[b, l, d] = table[ids[b, l], d];
    out[b, d] = sum(l => rows[b, l, d]);
}";

#[test]
fn a_users_kernel_takes_shapes_and_files() {
    let folder = Folder::new();
    folder.write("k.gf", BAG);
    folder.write("ids.npy", npy("|u1", "(100, 50)", [1; 5000]));
    let printed = folder.succeeds("bench --file k.gf bag --table 1000,64 --ids ids.npy --dtype f64 --json");
    let report: Value = serde_json::from_str(&printed).unwrap();
    let [forward, backward] = &report["results"].as_array().unwrap()[..] else { panic!("{report}") };
    let peak = |row: &Value, mode: &str| row[mode]["peak_bytes"].as_u64().unwrap();
    for (row, direction, outputs) in [(forward, "forward", 100 * 64 * 8), (backward, "backward", 1000 * 64 * 8)] {
        assert_eq!([&row["workload"], &row["kernel"], &row["direction"]], ["bag", "bag", direction]);
        assert!(peak(row, "fused").min(peak(row, "unfused")) >= outputs, "{row}");
    }
    assert!((peak(forward, "fused")..peak(forward, "unfused")).contains(&(5000 * 64 * 8)), "{forward}");
}

#[test]
fn arguments_that_do_not_suit_a_kernel_are_named() {
    let folder = Folder::new();
    folder.write("k.gf", BAG);
    let random = "--table, --ids hold random data; give an .npy file where that will not do: bag: no threes";
    folder.fails("bench --file k.gf bag --table 5,2 --ids 100,2", random);
    folder.fails("bench --file k.gf bag --table 5 --ids 100,2", "bag: `table`");
    folder.fails("bench --file k.gf bag --table 100000000,1000000 --ids 1,1", "--table: its 100000000000000 elements");
    folder.fails("bench --file k.gf box", "unrecognized subcommand 'box'");
}

#[test]
fn a_library_kernel_takes_arguments_even_if_a_workload_has_its_name() {
    let folder = Folder::new();
    let table =
        folder.succeeds("bench mask_targets --masks=u8:2,1,9,9 --boxes 3,4 --matched 3 --output-size 2 --budget 0");
    assert!(table.lines().nth(3).unwrap().starts_with("mask_targets   forward"), "{table}");
    folder.fails("bench gridsample --input 1", "unrecognized subcommand 'gridsample'");
    folder.fails("bench roi_align", "the following required arguments were not provided:\n  --input <SHAPE|NPY>");
}
