//! Each fault but races, from a kernel with that one mistake planted in it.

use gatherfuse_ptx_interpreter::FaultKind::*;
use gatherfuse_ptx_interpreter::Space::{Global, Parameter, Shared};

use crate::harness::{FIRST_LINE, Run, run};

macro_rules! check {
    ($run:expr, $kind:pat) => {
        let fault = $run.fault();
        assert!(matches!(fault.kind, $kind), "{fault}");
    };
}

#[test]
fn an_overrun_is_located() {
    let body = "mad.wide.u32 %d0, %block, 4, %mine;\nst.global.u32 [%d0], 0;";
    assert_eq!(Run { blocks: 2, ..run(63, body) }.words(), [0; 64]);
    let fault = Run { blocks: 2, ..run(64, body) }.fault();
    assert!(matches!(fault.kind, OutOfRange { space: Global, size: 4, .. }));
    assert_eq!(
        (&*fault.kernel, fault.line, fault.block, fault.thread),
        ("test", FIRST_LINE + 1, [1, 0, 0], [63, 0, 0])
    );
}

#[test]
fn out_of_range() {
    check!(run(1, "st.global.u8 [%buffer+-1], 0;"), OutOfRange { space: Global, .. });
    check!(run(1, "mov.u64 %d0, 0; ld.global.u8 %r0, [%d0];"), OutOfRange { space: Global, .. });
    check!(run(65, "st.shared.u32 [%cell], 0;"), OutOfRange { space: Shared, .. });
    check!(run(1, "st.shared.u32 [tile+-4], 0;"), OutOfRange { space: Shared, .. });
    check!(run(1, "st.shared.u32 [dynamic+16], 0;"), OutOfRange { space: Shared, .. });
    check!(run(1, "ld.param.u32 %r0, [buffer+8];"), OutOfRange { space: Parameter, .. });
}

#[test]
fn misaligned() {
    check!(run(1, "st.global.u32 [%buffer+2], 0;"), Misaligned { space: Global, .. });
    check!(run(1, "st.shared.v4.u32 [tile+8], {0, 0, 0, 0};"), Misaligned { space: Shared, .. });
    let under_aligned = ".shared .align 4 .b8 pair[8]; st.shared.u64 [pair], 0;";
    check!(run(1, under_aligned), Misaligned { space: Shared, .. });
}

#[test]
fn uninitialised_memory() {
    let half_written = "st.global.u16 [%buffer], 0; ld.global.u32 %r0, [%buffer];";
    check!(run(1, half_written), UninitialisedMemory { space: Global, .. });
    check!(run(1, "red.global.add.u32 [%buffer], 1;"), UninitialisedMemory { space: Global, .. });
    let half_written = "st.shared.u16 [tile], 0; ld.shared.u32 %r0, [tile];";
    check!(run(1, half_written), UninitialisedMemory { space: Shared, .. });
}

#[test]
fn nothing_is_inherited_from_an_earlier_block() {
    let first_only =
        |write, read| format!("atom.global.add.u32 %r0, [%buffer], 1; setp.eq.u32 %p0, %r0, 0; @%p0 {write}; {read};");
    let body = first_only("st.shared.u32 [tile], 0", "ld.shared.u32 %r1, [tile]");
    check!(Run { blocks: 2, input: &[0], ..run(1, &body) }, UninitialisedMemory { space: Shared, .. });
    let body = first_only("mov.u32 %r1, 0", "mov.u32 %r2, %r1");
    let fault = Run { blocks: 2, input: &[0], ..run(1, &body) }.fault();
    assert_eq!(fault.kind, UnwrittenRegister { name: "%r1".into() });
}

#[test]
fn division_by_zero() {
    check!(run(1, "div.s32 %r0, 1, %thread;"), DivisionByZero);
    check!(run(1, "add.u16 %h0, 0xffff, 1; rem.u16 %h0, 1, %h0;"), DivisionByZero);
}

#[test]
fn divergent_barriers() {
    let exits = "setp.eq.u32 %p0, %thread, 40; @%p0 ret; bar.sync 0;";
    check!(run(64, exits), BarrierDivergence { other_thread: 40 });
    let splits = "setp.lt.u32 %p0, %thread, 32; @%p0 bar.sync 0; @!%p0 bar.sync 0;";
    check!(run(64, splits), BarrierDivergence { other_thread: 32 });
}

#[test]
fn wrong_member_masks() {
    let exits = "setp.eq.u32 %p0, %thread, 7; @%p0 ret; bar.warp.sync -1;";
    check!(run(32, exits), LaneNeverArrives { lane: 7, .. });
    let deadlocks = "setp.eq.u32 %p0, %thread, 7; @%p0 bar.sync 0; bar.warp.sync -1;";
    check!(run(32, deadlocks), LaneNeverArrives { lane: 7, .. });
    check!(run(20, "shfl.sync.idx.b32 %r0, %thread, 0, 31, -1;"), LaneNeverArrives { lane: 20, .. });
    check!(run(2, "bar.warp.sync 1;"), LaneOutsideMask { lane: 1, .. });
    check!(run(2, "shfl.sync.idx.b32 %r0, %thread, 2, 31, 3;"), LaneOutsideMask { lane: 2, .. });
}

#[test]
fn endless_loops() {
    check!(run(1, "again: bra.uni again;"), BudgetExceeded);
    check!(run(64, "again: bar.sync 0; bra again;"), BudgetExceeded);
}
