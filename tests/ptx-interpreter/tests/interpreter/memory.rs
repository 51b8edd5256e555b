//! Parameters, special registers, vectors, narrow accesses, atomics and host-side copies.

use gatherfuse_ptx_interpreter::{Allocation, GlobalMemory, Launch, LaunchError, Module, Parameter};

use crate::harness::{HEADER, Run, run};

#[test]
fn narrow_and_vector_accesses() {
    let body = "ld.global.nc.v4.u32 {%r0, %r1, %r2, %r3}, [%buffer];
        st.shared.v4.u32 [dynamic], {%r3, %r2, %r1, %r0};
        ld.volatile.shared.v2.b64 {%d0, %d1}, [dynamic];
        st.global.v2.b64 [%buffer+16], {%d0, %d1};
        ld.global.s8 %r4, [%buffer+1]; ld.shared.u16 %r5, [dynamic+12];
        add.u64 %d2, %buffer, 40; st.global.v2.u32 [%d2+-8], {%r4, %r5};
        st.global.u8 [%buffer+5], %r4; st.global.b16 [%buffer+10], %r5;";
    let words = Run { input: &[0x1234_8001, 2, 3, 4], ..run(1, body) }.words();
    assert_eq!(words[..10], [0x1234_8001, 0x8002, 0x8001_0003, 4, 4, 3, 2, 0x1234_8001, 0xffff_ff80, 0x8001]);
}

#[test]
fn atomics_combine_every_thread() {
    let body = "sub.s32 %r0, %thread, 10;
        red.global.add.u32 [%buffer], %thread; red.global.min.s32 [%buffer+4], %r0;
        red.global.max.u32 [%buffer+8], %r0; atom.global.or.b32 %r1, [%buffer+12], %thread;
        setp.eq.u32 %p0, %thread, 0; @%p0 st.shared.u32 [tile], 0; bar.sync 0;
        atom.shared.add.u32 %r1, [tile], 2; bar.sync 0;
        @%p0 ld.shared.u32 %r1, [tile]; @%p0 st.global.u32 [%buffer+16], %r1;";
    let words = Run { input: &[0; 4], ..run(64, body) }.stable_words();
    assert_eq!(words[..5], [2016, -10i32 as u32, u32::MAX, 63, 128]);
}

#[test]
fn lanes_of_one_warp_can_share_a_spin_lock() {
    let body = "spin: atom.global.cas.b32 %r0, [%buffer], 0, 1; setp.ne.u32 %p0, %r0, 0; @%p0 bra spin;
        ld.volatile.global.u32 %r1, [%buffer+4]; add.u32 %r1, %r1, 1; st.global.u32 [%buffer+4], %r1;
        membar.gl; atom.global.exch.b32 %r0, [%buffer], 0;";
    assert_eq!(Run { input: &[0, 0], ..run(32, body) }.stable_words()[..2], [0, 32]);
}

#[test]
fn every_thread_of_a_grid_runs_once_and_reads_its_parameters() {
    let module = Module::parse(format!(
        "{HEADER}.visible .entry idle() {{ ret; }}
        .visible .entry count(.param .u8 step, .param .align 8 .b8 list[16]) .reqntid 2, 3, 2 .minnctapersm 1 {{
        .reg .u32 index, size, position; .reg .u64 address; mov.u32 index, 0;
        {}
        mov.u64 address, list; ld.param.u64 address, [address+8]; ld.param.u8 size, [step];
        mad.wide.u32 address, index, 4, address; red.global.add.u32 [address], size; }}",
        ["ctaid.z", "ctaid.y", "ctaid.x", "tid.z", "tid.y", "tid.x"]
            .map(|axis| format!(
                "mov.u32 size, %n{axis}; mov.u32 position, %{axis}; mad.lo.u32 index, index, size, position;"
            ))
            .join("\n")
    ))
    .unwrap();
    let kernel = module.kernel("count").unwrap();
    assert_eq!(kernel.parameters(), [Parameter { offset: 0, size: 1 }, Parameter { offset: 8, size: 16 }]);

    let counts = Allocation::new(4 * 24 * 12);
    counts.write(0, &vec![0; counts.size()]);
    let mut memory = GlobalMemory::new();
    memory.insert(counts.clone());
    let parameters = [3, 0, counts.address()].map(u64::to_le_bytes).concat();
    for seed in 0..10 {
        kernel.launch(&Launch { seed, ..Launch::new([4, 3, 2], [2, 3, 2], &parameters) }, &memory).unwrap();
    }
    assert_eq!(counts.read(0, counts.size()), [30, 0, 0, 0].repeat(24 * 12));

    let wrong_block = kernel.launch(&Launch::new([1; 3], [12, 1, 1], &parameters), &memory);
    assert!(matches!(wrong_block, Err(LaunchError::Configuration(_))));
}

#[test]
fn copies_carry_uninitialised_bytes() {
    let (source, destination) = (Allocation::new(11), Allocation::new(11));
    source.write(1, &[1, 2, 3, 4, 5, 6, 7, 8]);
    destination.write(0, &[0; 11]);
    destination.copy_from(1, &source, 0, 10);
    assert_eq!(destination.read(0, 11), [0, 0xff, 1, 2, 3, 4, 5, 6, 7, 8, 0xff]);
}
