//! The results of single instructions, mostly at the edges where PTX and Rust or C differ.

use crate::harness::run;

/// Runs instructions and compares the last one's destination, which is a register numbered 0.
#[track_caller]
fn check(instructions: &str, expected: u64) {
    let last = instructions.rsplit(';').next().unwrap();
    let widen = match &last[last.find('%').unwrap()..][..3] {
        "%p0" => "selp.u64 %d0, 1, 0, %p0;",
        "%h0" => "cvt.u64.u16 %d0, %h0;",
        "%r0" => "cvt.u64.u32 %d0, %r0;",
        _ => "",
    };
    let words = run(1, &format!("{instructions}; {widen} st.global.b64 [%buffer], %d0;")).words();
    let actual = u64::from(words[0]) | u64::from(words[1]) << 32;
    assert_eq!(actual, expected, "{instructions} gave {actual:#x}");
}

#[test]
fn integers_wrap_at_their_width() {
    check("add.u16 %h0, 0xffff, 2", 1);
    check("sub.s32 %r0, 1, 2", 0xffff_ffff);
    check("add.u32 %r1, 0xffffffff, 1; setp.eq.u32 %p0, %r1, 0", 1);
    check("mul.lo.s32 %r0, 0x10001, 0x10000", 0x10000);
    check("mul.hi.s32 %r0, -1, 2", 0xffff_ffff);
    check("mul.hi.u32 %r0, -1, 2", 1);
    check("mul.hi.u64 %d0, -1, -1", u64::MAX - 1);
    check("mul.wide.s32 %d0, -2, 3", -6i64 as u64);
    check("mul.wide.u16 %r0, 0xffff, 0xffff", 0xfffe_0001);
    check("mad.lo.s64 %d0, -2, 3, 10", 4);
    check("mad.wide.u32 %d0, -1, 2, 3", 0x2_0000_0001);
    check("div.s32 %r0, -7, 2", -3i32 as u32 as u64);
    check("div.u32 %r0, -7, 2", 0x7fff_fffc);
    check("div.s64 %d0, 0x8000000000000000, -1", 1 << 63);
    check("rem.s16 %h0, -7, 2", 0xffff);
    check("min.s32 %r0, -1, 1", 0xffff_ffff);
    check("min.u32 %r0, -1, 1", 1);
    check("max.s64 %d0, -1, 1", 1);
    check("abs.s32 %r0, 0x80000000", 0x8000_0000);
    check("abs.s16 %h0, -5", 5);
    check("neg.s16 %h0, 1", 0xffff);
}

#[test]
fn bit_operations() {
    check("and.b32 %r0, 12, 10", 8);
    check("or.b16 %h0, 12, 10", 14);
    check("xor.b64 %d0, 12, 10", 6);
    check("not.b16 %h0, 1", 0xfffe);
    check("mov.pred %p1, 1; not.pred %p0, %p1", 0);
    check("mov.pred %p1, 0; xor.pred %p0, %p1, 1", 1);
    check("shl.b32 %r0, 1, 32", 0);
    check("shl.b64 %d0, 1, 64", 0);
    check("shl.b64 %d0, 1, 40", 1 << 40);
    check("shr.s32 %r0, -8, 99", 0xffff_ffff);
    check("shr.u32 %r0, -8, 28", 15);
    check("shr.b16 %h0, -1, 16", 0);
    check("popc.b32 %r0, -1", 32);
    check("clz.b64 %r0, 0", 64);
    check("clz.b32 %r0, 1", 31);
    check("brev.b32 %r0, 3", 0xc000_0000);
    check("bfind.u32 %r0, 0", 0xffff_ffff);
    check("bfind.u64 %r0, -1", 63);
    check("bfind.s32 %r0, -1", 0xffff_ffff);
    check("bfind.s32 %r0, -9", 3);
    check("mov.b64 %d0, {-1, 2}", 0x2_ffff_ffff);
    check("mov.b32 {%h1, %h2}, 0x12345678; mov.b32 %r0, {%h2, %h1}", 0x5678_1234);
    check("mov.f32 %f0, 0f7FC00001; mov.b32 %r0, %f0", 0x7fc0_0001);
}

#[test]
fn floats_round_once_and_keep_subnormals() {
    check("add.rn.f32 %r0, 0f3F800000, 0f33800000", 0x3f80_0000);
    check("sub.rn.f64 %d0, 0d4008000000000000, 0d3FF0000000000000", 2f64.to_bits());
    check("mul.rn.f32 %r0, 0f00800000, 0f3F000000", 0x0040_0000);
    check("fma.rn.f32 %r0, 0f3F800001, 0f3F800001, 0fBF800002", 0x2880_0000);
    check("div.rn.f32 %r0, 0f3F800000, 0f40400000", 0x3eaa_aaab);
    check("div.rn.f32 %r0, 0f00000000, 0f00000000", 0x7fff_ffff);
    check("sqrt.rn.f32 %r0, 0f40000000", 0x3fb5_04f3);
    check("rcp.rn.f64 %d0, 0d4010000000000000", 0.25f64.to_bits());
    check("neg.f32 %r0, 0f00000000", 0x8000_0000);
    check("abs.f64 %d0, 0dBFF0000000000000", 1f64.to_bits());
    check("copysign.f32 %r0, 0fBF800000, 0f40000000", 0xc000_0000);
    check("min.f32 %r0, 0fFFC00000, 0f3F800000", 0x3f80_0000);
    check("max.f32 %r0, 0f3F800000, 0f7FC00000", 0x3f80_0000);
    check("min.f32 %r0, 0f00000000, 0f80000000", 0x8000_0000);
    check("max.f32 %r0, 0f00000000, 0f80000000", 0);
}

#[test]
fn comparisons() {
    // Whether each holds for less, equal, greater and NaN.
    let table = "eq:0100 ne:1010 lt:1000 le:1100 gt:0010 ge:0110 num:1110 \
                 equ:0101 neu:1011 ltu:1001 leu:1101 gtu:0011 geu:0111 nan:0001";
    for (index, (name, truths)) in table.split(' ').flat_map(|row| row.split_once(':')).enumerate() {
        for (left, truth) in [-1.0, 0.0, 1.0, f64::NAN].into_iter().zip(truths.bytes()) {
            let (single, double) = ((left as f32).to_bits(), left.to_bits());
            let truth = (truth == b'1').into();
            check(&format!("setp.{name}.f32 %p0, 0f{single:08X}, 0f80000000"), truth);
            check(&format!("setp.{name}.f64 %p0, 0d{double:016X}, 0d{:016X}", 0), truth);
            if index < 6 && !left.is_nan() {
                check(&format!("setp.{name}.s32 %p0, {left}, 0"), truth);
            }
        }
    }
    check("setp.lt.u32 %p0, -1, 0", 0);
    check("setp.hi.u64 %p0, -1, 0", 1);
}

#[test]
fn floats_saturate_to_integers() {
    for (mode, up, down) in [("rni", 2, -2), ("rzi", 2, -2), ("rmi", 2, -3), ("rpi", 3, -2i64)] {
        check(&format!("cvt.{mode}.s64.f32 %d0, 0f40200000"), up);
        check(&format!("cvt.{mode}.s64.f32 %d0, 0fC0200000"), down as u64);
    }
    check("cvt.rni.s32.f32 %r0, 0f40600000", 4);
    check("cvt.rzi.s32.f32 %r0, 0f7F800000", 0x7fff_ffff);
    check("cvt.rzi.u32.f32 %r0, 0fBF800000", 0);
    check("cvt.rzi.u8.f32 %h0, 0f44000000", 255);
    check("cvt.rzi.s8.f32 %r0, 0fC4000000", 0xffff_ff80);
    check("cvt.rzi.s32.f32 %r0, 0f7FC00000", 0);
    check("cvt.rzi.s64.f32 %d0, 0f7FC00000", 1 << 63);
    check("cvt.rzi.u64.f32 %d0, 0f7FC00000", 1 << 63);
    check("cvt.rzi.s32.f64 %r0, 0d7FF8000000000000", 1 << 31);
}

#[test]
fn other_conversions() {
    check("cvt.s64.s32 %d0, -1", u64::MAX);
    check("cvt.s64.u32 %d0, -1", 0xffff_ffff);
    check("cvt.u64.s16 %d0, -1", u64::MAX);
    check("cvt.s8.u32 %r0, 0x180", 0xffff_ff80);
    check("cvt.rn.f32.u64 %r0, 0x1000001000000001", 0x5d80_0001);
    check("cvt.rn.f64.s32 %d0, -3", (-3f64).to_bits());
    check("cvt.rmi.f32.f32 %r0, 0fBF000000", 0xbf80_0000);
    check("cvt.f64.f32 %d0, 0f3FC00000", 1.5f64.to_bits());
    check("cvt.rn.f32.f64 %r0, 0d3FB999999999999A", 0x3dcc_cccd);
    check("mov.b16 %h1, 1; cvt.f32.f16 %r0, %h1", 0x3380_0000);
    check("cvt.rn.f16.f32 %h0, 0f3F801000", 0x3c00);
    check("cvt.rn.f16.f64 %h0, 0d3FF0020000000001", 0x3c01);
    check("cvt.rn.f16.f32 %h0, 0fB3000001", 0x8001);
    check("cvt.rn.f16.f32 %h0, 0fFFC00000", 0x7fff);
    check("cvt.rn.f16.u32 %h0, 65519", 0x7bff);
    check("cvt.rn.f16.u32 %h0, 65520", 0x7c00);
}
