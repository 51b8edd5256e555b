//! Scopes, and the text that is refused, with its line and reason.

use gatherfuse_ptx_interpreter::Module;

use crate::harness::{FIRST_LINE, HEADER, module_text, run};

#[test]
fn scopes_have_their_own_registers_and_labels() {
    let body = "mov.u32 %r0, 1; mov.u32 %r1, 10; // outer
        { .reg .b32 %r0; mov.u32 %r0, 2; bra skip; ret; skip: add.u32 %r1, %r1, %r0; }
        { bra skip; ret; skip: bra out; }
        ret;
        out: st.global.v2.u32 [%buffer], {%r0, %r1};";
    assert_eq!(run(1, body).words()[..2], [1, 12]);
}

#[test]
fn bad_statements_are_refused_with_their_line() {
    for (statement, reason) in [
        ("frobnicate.u32 %r0;", "unknown"),
        ("add.f32 %f0, %f0, %f0;", "explicit .rn"),
        ("mul.f64 %d0, %d0, %d0;", "explicit .rn"),
        ("add.rn.ftz.f32 %f0, %f0, %f0;", "unknown"),
        ("sqrt.approx.f32 %f0, %f0;", "unknown"),
        ("atom.global.add.f32 %f0, [%buffer], %f0;", "float atomics"),
        ("red.shared.add.f64 [tile], %d0;", "float atomics"),
        ("// caf\u{e9}", "non-ASCII"),
        ("mov.u32 %r8, 0;", "not declared"),
        ("{ .reg .b32 inner; } mov.u32 inner, 0;", "not declared"),
        (".reg .b32 %r1;", "twice"),
        ("add.u32 %r0, %d0, 1;", "`%d0` is .b64"),
        ("add.u32 %r0, %f0, 1;", "`%f0` is .f32"),
        ("shl.b64 %d0, %d0, %d0;", "where .u32"),
        ("ld.global.u64 %r0, [%buffer];", "`%r0` is .b32"),
        ("ld.global.u32 %r0, [%r1];", "address"),
        ("ld.u32 %r0, [%buffer];", "unknown"),
        ("ld.global.v2.u32 {%r0}, [%buffer];", "expected 2"),
        ("ld.global.v2.b32 {%r0, %d0}, [%buffer];", "differ in type"),
        ("@%r0 ret;", "where .pred"),
        ("add.u32 %r0, %r0;", "number of operands"),
        ("add.u32 %r0, %tid.x, 1;", "not declared"),
        ("mov.u16 %h0, 65536;", "does not fit"),
        ("mov.f32 %f0, 1.5;", "hex float"),
        ("mov.f32 %f0, 1;", "of type .f32"),
        ("cvt.f32.s32 %f0, %r0;", "rounding"),
        ("cvt.rn.f64.f32 %d0, %f0;", "rounding"),
        ("bar.sync 1;", "unknown"),
        ("bra inner; { inner: ret; }", "not defined"),
    ] {
        let error = Module::parse(module_text(statement)).expect_err(statement);
        assert_eq!(error.line, FIRST_LINE, "{statement}");
        assert!(error.message.contains(reason), "{statement} gave {error}");
    }
}

#[test]
fn bad_modules_are_refused() {
    for (text, reason) in [
        (HEADER.replace("sm_70", "sm_80"), "sm_70"),
        (format!("{HEADER}.global .u32 counter;"), "unknown directive"),
        (format!("{HEADER}.visible .entry open() {{ ret;"), "end of the text"),
        (format!("{HEADER}.visible .entry wide(.param .b8 list[4097]) {{ }}"), "4096"),
        (module_text(".shared .b8 big[49000]; mov.u32 %r0, big;"), "static shared"),
    ] {
        let error = Module::parse(&text).expect_err(&text);
        assert!(error.message.contains(reason), "{text} gave {error}");
    }
}
