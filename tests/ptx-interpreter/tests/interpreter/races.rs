//! Planted races: on global memory they change the result, and on shared memory they are faults.

use std::collections::HashSet;

use gatherfuse_ptx_interpreter::FaultKind;

use crate::harness::{Run, run};

fn first_words(run: Run) -> HashSet<u32> {
    (0..40).map(|seed| Run { seed, ..run }.words()[0]).collect()
}

#[test]
fn global_races_depend_on_the_seed_and_on_nothing_else() {
    let lanes = run(32, "st.global.u32 [%buffer], %thread;");
    assert!(first_words(lanes).len() > 8);
    assert_eq!(first_words(lanes), first_words(lanes));
    let blocks = Run { blocks: 4, ..run(1, "st.global.u32 [%buffer], %block;") };
    assert_eq!(first_words(blocks).len(), 4);
}

#[test]
fn a_sum_without_atomics_loses_updates() {
    let body = "ld.global.u32 %r0, [%buffer]; add.u32 %r0, %r0, 1; st.global.u32 [%buffer], %r0;";
    assert!(first_words(Run { input: &[0], ..run(64, body) }).len() > 1);
}

/// Runs steps such as `3:read` (by thread 3) and `0x3:sync` (by the lanes of that mask, in warp 0)
/// on one initialised word. The verdict must not depend on the schedule.
#[track_caller]
fn is_race(steps: &str) -> bool {
    let mut body = String::from("st.shared.u32 [%cell], 0; bar.sync 0; shl.b32 %r7, 1, %thread;");
    for (who, action) in steps.split(' ').map(|step| step.split_once(':').unwrap()) {
        let instruction = match action {
            "read" => "ld.shared.u32 %r0, [tile]",
            "write" => "st.shared.u32 [tile], 1",
            "write_byte_0" => "st.shared.u8 [tile], 1",
            "write_byte_1" => "st.shared.u8 [tile+1], 1",
            "add" => "red.shared.add.u32 [tile], 1",
            "sync" => &format!("bar.warp.sync {who}"),
            "shuffle" => &format!("shfl.sync.idx.b32 %r0, %thread, 0, 31, {who}"),
            _ => panic!("unknown action {action}"),
        };
        body += &if who.starts_with("0x") {
            format!("and.b32 %r6, %r7, {who}; setp.ne.u32 %p0, %r6, 0; @%p0 {instruction};")
        } else {
            format!("setp.eq.u32 %p0, %thread, {who}; @%p0 {instruction};")
        };
    }
    let verdict = |seed| {
        let run = Run { seed, ..run(64, &body) };
        run.outcome().is_err() && {
            assert!(matches!(run.fault().kind, FaultKind::SharedMemoryRace { .. }));
            true
        }
    };
    let first = verdict(0);
    assert!((1..20).all(|seed| verdict(seed) == first), "{steps}");
    first
}

#[test]
fn unordered_shared_accesses_race_if_one_writes() {
    assert!(is_race("0:write 1:read"));
    assert!(is_race("0:write 40:write"));
    assert!(is_race("0:read 40:read 0:write"));
    assert!(is_race("0:add 1:read"));
    assert!(is_race("0:add 1:write"));
    assert!(is_race("0:write_byte_1 1:read"));
    assert!(!is_race("0:write_byte_0 1:write_byte_1"));
    assert!(!is_race("0:read 1:read 40:read"));
    assert!(!is_race("0:add 1:add 40:add"));
    assert!(!is_race("5:write 5:read 5:write"));
}

#[test]
fn a_warp_barrier_orders_only_its_own_lanes() {
    assert!(!is_race("0:write 0x3:sync 1:read"));
    assert!(!is_race("0:write 0x3:sync 0x6:sync 2:read"));
    assert!(!is_race("0:read 0x5:sync 1:read 0x6:sync 2:write"));
    assert!(is_race("0:write 0x6:sync 0x3:sync 2:read"));
    assert!(is_race("0:read 0x6:sync 1:read 0x6:sync 2:write"));
    assert!(is_race("0:write 0xffffffff:sync 40:read"));
    assert!(is_race("0x3:sync 0:write 1:read"));
    assert!(is_race("0:write 0x3:shuffle 1:read"));
}
