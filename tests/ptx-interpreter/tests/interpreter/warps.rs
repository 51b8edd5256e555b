//! Shuffles, votes, barriers and instruction counts.

use crate::harness::{PROLOGUE_INSTRUCTIONS, Run, run};

/// Runs two warps, and compares each thread's `%r0`.
#[track_caller]
fn check(instructions: &str, expected: impl Fn(u32) -> u32) {
    let words = run(64, &format!("{instructions}; st.global.u32 [%mine], %r0;")).stable_words();
    assert_eq!(words, (0..64).map(expected).collect::<Vec<_>>(), "{instructions}");
}

#[test]
fn a_match_finds_the_lanes_with_equal_values() {
    check("and.b32 %r1, %thread, 3; match.any.sync.b32 %r0, %r1, -1", |thread| 0x1111_1111 << (thread % 4));
}

#[test]
fn shuffles() {
    check("mov.u32 %r0, %laneid", |thread| thread % 32);
    check("shfl.sync.idx.b32 %r0, %thread, 37, 31, -1", |thread| thread / 32 * 32 + 5);
    check("shfl.sync.idx.b32 %r0, %thread, 2, 0x181f, -1", |thread| thread / 8 * 8 + 2);
    check("shfl.sync.up.b32 %r0, %thread, 3, 0, -1", |thread| if thread % 32 < 3 { thread } else { thread - 3 });
    check(
        "shfl.sync.down.b32 %r0, %thread, 3, 0x101f, -1",
        |thread| {
            if thread % 16 > 12 { thread } else { thread + 3 }
        },
    );
    check("mov.u32 %r0, %thread; shfl.sync.bfly.b32 %r0, %r0, 5, 31, -1", |thread| thread ^ 5);
    check("shfl.sync.down.b32 %r1|%p0, %thread, 1, 31, -1; selp.u32 %r0, 1, 0, %p0", |thread| {
        (thread % 32 != 31).into()
    });
}

#[test]
fn votes() {
    let vote = |instruction| format!("setp.lt.u32 %p0, %thread, 35; {instruction}");
    check(&vote("vote.sync.ballot.b32 %r0, !%p0, -1"), |thread| if thread < 32 { 0 } else { !7 });
    check(&vote("vote.sync.all.pred %p1, %p0, -1; selp.u32 %r0, 1, 0, %p1"), |thread| (thread < 32).into());
    check(&vote("vote.sync.any.pred %p1, !%p0, -1; selp.u32 %r0, 1, 0, %p1"), |thread| (thread >= 32).into());
}

#[test]
fn halves_of_a_warp_meet_apart() {
    let body =
        "and.b32 %r1, %thread, 16; shl.b32 %r1, 0xffff, %r1; mov.pred %p0, 1; vote.sync.ballot.b32 %r0, %p0, %r1";
    check(body, |thread| 0xffff << (thread & 16));
}

#[test]
fn barriers_pass_values_through_shared_memory() {
    let exchange = |barrier, distance: u32| {
        let body = format!(
            "st.shared.u32 [%cell], %thread; {barrier}; xor.b32 %r1, %thread, {distance};
            mov.u32 %r2, tile; mad.lo.u32 %r1, %r1, 4, %r2; ld.shared.u32 %r0, [%r1];
            {barrier}; st.shared.u32 [%cell], 0"
        );
        check(&body, |thread| thread ^ distance);
    };
    exchange("bar.sync 0", 33);
    exchange("bar.warp.sync -1", 17);
}

#[test]
fn instructions_are_counted_in_total_and_along_the_longest_warp() {
    // Lane 0 does two more before the barrier, and lane 1 one more after it.
    let body = "setp.eq.u32 %p0, %thread, 0; @!%p0 bra meet; mov.u32 %r0, 0; mov.u32 %r0, 0;
        meet: bar.sync 0; @%p0 ret; ret;";
    let (_, statistics) = Run { blocks: 3, ..run(2, body) }.outcome().unwrap();
    assert_eq!(statistics.instructions, 3 * (2 * PROLOGUE_INSTRUCTIONS + 6 + 5));
    assert_eq!(statistics.longest_warp_instructions, PROLOGUE_INSTRUCTIONS + 7);
}
