//! The counts of a launch whose warps run in lockstep.

use gatherfuse_ptx_interpreter::Profile;

use crate::harness::{PROLOGUE_INSTRUCTIONS, Run, run};

fn profile(threads: u32, body: &str) -> Profile {
    Run { input: &[0; 64], ..run(threads, body) }.profile()
}

#[test]
fn lanes_part_at_a_branch_and_meet_again() {
    let body = "setp.lt.u32 %p0, %thread, 8; @%p0 bra other;
        mov.u32 %r0, 1; bra end;
        other: mov.u32 %r0, 2;
        end: ret;";
    let Profile { blocks, warp_instructions, active_lanes, .. } = Run { blocks: 2, ..run(32, body) }.profile();
    assert_eq!((blocks, warp_instructions), (2, 2 * (PROLOGUE_INSTRUCTIONS + 6)));
    assert_eq!(active_lanes, 2 * (32 * (PROLOGUE_INSTRUCTIONS + 3) + 2 * 24 + 8));
}

#[test]
fn a_loop_lasts_as_long_as_its_longest_lane() {
    let body = "mov.u32 %r0, 0; again: add.u32 %r0, %r0, 1; setp.le.u32 %p0, %r0, %thread; @%p0 bra again; ret;";
    assert_eq!(profile(4, body).warp_instructions, PROLOGUE_INSTRUCTIONS + 2 + 3 * 4);
}

#[test]
fn a_request_touches_sectors_and_lines() {
    let counts = |threads, body| {
        let Profile { requests, sectors, lines, block_bytes, .. } = profile(threads, body);
        [requests, sectors, lines, block_bytes]
    };
    assert_eq!(counts(64, "ld.global.u32 %r0, [%mine];"), [2, 8, 2, 256]);
    assert_eq!(counts(64, "ld.global.u32 %r0, [%buffer];"), [2, 2, 2, 32]);
    assert_eq!(counts(4, "mad.wide.u32 %d0, %thread, 64, %buffer; st.global.u32 [%d0], 1;"), [1, 4, 2, 128]);
    assert_eq!(counts(64, "setp.lt.u32 %p0, %thread, 9; @%p0 ld.global.u32 %r0, [%mine];"), [1, 2, 1, 64]);
}

#[test]
fn a_line_is_in_the_working_set_until_its_last_load() {
    let lines = |offsets: &[u32]| {
        let loads = String::from_iter(offsets.iter().map(|offset| format!("ld.global.u32 %r0, [%buffer+{offset}];")));
        profile(64, &loads).working_sets / 2 / 128
    };
    assert_eq!([lines(&[0, 4, 128, 132]), lines(&[0, 128, 4, 132])], [1, 2]);
}

#[test]
fn words_in_one_bank_conflict() {
    assert_eq!(profile(32, "st.shared.u32 [%cell], 1;").bank_conflicts, 0);
    let apart = "mov.u32 %r0, tile; mad.lo.u32 %r0, %thread, 8, %r0;";
    assert_eq!(profile(32, &format!("{apart} st.shared.u32 [%r0], 1;")).bank_conflicts, 1);
    assert_eq!(profile(32, &format!("{apart} st.shared.v2.u32 [%r0], {{%r0, %r0}};")).bank_conflicts, 0);
}

#[test]
fn loads_form_a_chain_through_addresses_and_loops() {
    let chain = |loads: &str| {
        profile(1, &format!("ld.global.u32 %r0, [%buffer]; {loads} st.global.u32 [%mine], %r0;")).load_chain
    };
    assert_eq!(chain("ld.global.u32 %r1, [%buffer+4]; add.u32 %r0, %r0, %r1;"), 1);
    assert_eq!(chain("mad.wide.u32 %d0, %r0, 4, %buffer; ld.global.u32 %r0, [%d0];"), 2);
    let five_steps = "mov.u32 %r2, 0; again: ld.global.u32 %r1, [%buffer]; add.u32 %r0, %r0, %r1;
        add.u32 %r2, %r2, 1; setp.lt.u32 %p0, %r2, 5; @%p0 bra again;";
    assert_eq!(chain(five_steps), 5);
}
