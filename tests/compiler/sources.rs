//! Text given at run time: where its mistakes are, its modules, and that no text is too large to refuse.

use std::fs;
use std::path::Path;

use gatherfuse::ndarray::array;
use gatherfuse::{Arg, DType, Emit, Kernel, SourceError, Tensor, compile, compile_file};

#[track_caller]
fn check_error(outcome: Result<Vec<Kernel>, SourceError>, expected: &str) {
    let message = outcome.expect_err("it is accepted").to_string();
    assert!(message.contains(expected), "{message}");
}

/// Compiles the first of `files`, in a folder of their own.
fn compile_files(folder: &str, files: &[(&str, &str)]) -> Result<Vec<Kernel>, SourceError> {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("sources").join(folder);
    fs::create_dir_all(&folder).unwrap();
    files.iter().for_each(|(name, text)| fs::write(folder.join(name), text).unwrap());
    compile_file(folder.join(files[0].0))
}

fn with_body(helpers: &str, body: &str) -> Result<Vec<Kernel>, SourceError> {
    compile(&format!("{helpers} #[grad(x)] fn f(x: f32[N], n: i64) -> f32[N] {{ {body} }}"))
}

fn chain(count: usize, link: impl Fn(usize, usize) -> String) -> String {
    (0..count).map(|n| link(n, n + 1)).collect()
}

#[test]
fn a_mistake_has_its_line_and_column() {
    let source = "/// Größe.\nfn f(x: f32[N]) -> f32[N] {\n    out[é] = y[é];\n}\n";
    for source in [source.to_owned(), source.replace('\n', "\r\n"), format!("\u{feff}{source}")] {
        check_error(compile(&source), "<source>:3:14: unknown name `y`");
    }
    check_error(compile("\u{feff}fn 1"), "<source>:1:4: expected identifier");
    check_error(compile("\nfn é(x: f32[N])\r\n\r\n"), "<source>:2:16: unexpected end of input, expected a result type");
    check_error(compile("fn f(x) {\n  (x }"), "<source>:2:6: a bracket or quote is not matched");
}

#[test]
fn every_prefix_of_a_source_is_accepted_or_located() {
    let source = crate::values::kernels::BICUBIC;
    for end in 0..source.len() {
        if let Err(SourceError::Mistake { line, column, .. }) = compile(&source[..end]) {
            let text = source[..end].split('\n').nth(line - 1).unwrap();
            assert!((1..=text.len() + 1).contains(&column) && !text.trim().is_empty(), "{line}:{column} of {end}");
        }
    }
}

#[test]
fn a_file_uses_modules_beside_it() {
    let main = ("main.gf", "use \"a.gf\";\r\nfn f(x: f32[]) -> f32[] { out = double(x); }");
    let kernels = compile_files("good", &[main, ("a.gf", "\u{feff}/// Twice.\r\nfn double(x) { x + x }\r\n")]).unwrap();
    assert_eq!(kernels[0].to_string(), "fn f(x: f32[]) -> f32[]");

    let with = |module| compile_files("bad", &[main, ("a.gf", module)]);
    check_error(with("\nfn double(x) { x + }"), "main.gf:1:5: in module \"a.gf\": line 2, column 20: unexpected end");
    check_error(with("fn double(x) { x } fn double(x) { x }"), "line 1, column 23: `double` appears twice");
    check_error(with("fn double(x) { y }"), "main.gf:2:33: in `double`: unknown name `y`");
    check_error(with("use \"a.gf\";"), "a module holds only helpers");
    check_error(compile_files("missing", &[main]), "main.gf:1:5: in module \"a.gf\": ");
    check_error(compile(main.1), "only a file can `use` another");
    check_error(compile_file("no such file.gf"), "cannot read no such file.gf");
}

#[test]
fn deep_text_is_refused() {
    const DEEP: usize = 50_000;
    for (open, close) in [("(", ")"), ("{", "}"), ("x[", "]"), ("abs(", ")")] {
        let value = format!("{}1{}", open.repeat(DEEP), close.repeat(DEEP));
        check_error(with_body("", &format!("out[i] = {value};")), "brackets may nest 32 deep");
    }
    for link in ["-", "!", "1 + ", "if ", "if true { 1 } else ", "let a = 1; ", "1 as f32 as "] {
        check_error(with_body("", &format!("out[i] = {{ {}1 }};", link.repeat(DEEP))), "chains more than 200");
    }
    let helpers = chain(5000, |n, next| format!("fn h{n}(x) {{ h{next}(x) }}"));
    check_error(with_body(&helpers, "out[i] = h0(x[i]);"), "nests over 250 deep");
    let lets = chain(150, |n, next| format!("let v{next}[i] = v{n}[i] * 2 + 1;"));
    check_error(with_body("", &format!("let v0[i] = x[i]; {lets} out[i] = v150[i];")), "chain of over 500");
}

#[test]
fn text_that_doubles_at_each_step_is_refused() {
    let helpers = chain(60, |n, next| format!("fn h{n}(x) {{ h{next}(x) + h{next}(x) }}")) + "fn h60(x) { x }";
    check_error(with_body(&helpers, "out[i] = h0(x[i]);"), "over 100000 operations");
    let lets = chain(40, |n, next| format!("let v{next}[i in 0..N] = v{n}[i - 1] + v{n}[i + 1];"));
    let body = format!("let v0[i] = x[i]; {lets} out[i] = v40[i] + x[i];");
    check_runs(&body, 1.0);
    check_error(with_body("", &body.replace("let ", "#[inline] let ")), "over 100000 operations");
    let steps = "let a = a + sum(j => a * x[j]);".repeat(40);
    check_error(with_body("", &format!("out[i] = {{ let a = x[i]; {steps} a }};")), "the backward is too large");
}

/// Runs every stage, on the stack of a test's thread.
#[track_caller]
fn check_runs(body: &str, expected: f32) {
    let (forward, x) = (&with_body("", body).unwrap()[0], Tensor::from(array![1f32]));
    let args = [Arg::from(&x), Arg::Int(1)];
    for (kernel, args) in [(forward, args.to_vec()), (forward.backward().unwrap(), [&args[..1], &args].concat())] {
        assert!(kernel.dump(Emit::Fusion, DType::F32).unwrap().len() < 1 << 20);
        let call = || kernel.call(args.clone());
        for call in [call(), call().unfused(1 << 20), call().interpreted()] {
            assert_eq!(call.run().unwrap()[0].as_array::<f32>().unwrap()[0], expected);
        }
    }
}

#[test]
fn text_just_within_the_limits_runs() {
    check_runs(&format!("out[i] = x[i]{};", " + x[i]".repeat(195)), 196.0);
    let lets = chain(4, |n, next| format!("let v{next}[i] = v{n}[i]{};", " / x[i] * x[i]".repeat(58)));
    check_runs(&format!("let v0[i] = x[i]; {lets} out[i] = v4[i];"), 1.0);
}

#[test]
fn a_shared_expression_is_not_walked_once_for_each_use() {
    let doubled = |start: &str, op: &str| format!("{{ let a = {start}; {} a }}", format!("let a = {op}; ").repeat(60));
    let (size, condition) = (doubled("n", "a * a"), doubled("x[i] > 0", "a && a"));
    let rows = doubled("x[i] as i64", "max(a, a)");
    check_runs(&format!("let y[i in 0..{size}] = x[i]; out[i in 0..N] = y[i];"), 1.0);
    check_runs(&format!("out[i] = sum(j in 0..{rows} => if {condition} {{ x[i + j] }} else {{ 0 }});"), 1.0);
    check_error(with_body("", &format!("let y[i in 0..{size}] = 1; out[i] = y[i];")), "`i` runs over `N`");
}

#[test]
fn a_text_past_its_limit_is_refused_unread() {
    let error = gatherfuse::compile(&"(".repeat((1 << 20) + 1)).unwrap_err();
    assert_eq!(error.to_string(), "<source>:1:1: this text has 1048577 bytes; split it into texts of 1048576 at most");
}

#[test]
fn a_backward_may_give_only_some_gradients() {
    let source = "#[grad(w, x)] fn f(x: f32[N], n: i64, w: f32[N]) -> (a: f32[N], b: f32[N]) {
        (a[i], b[i]) = (x[i] * w[i], 3 * w[i]);
    }";
    let kernel = &gatherfuse::compile(source).unwrap()[0];
    let signature = |params: &[usize]| kernel.backward_for(params).map(ToString::to_string);
    let only_x = "fn f_backward(grad_a: f32[N], x: f32[N], n: i64, w: f32[N]) -> (grad_x: f32[N])";
    assert_eq!(signature(&[0]).unwrap(), only_x);
    assert!(std::ptr::eq(kernel.backward_for(&[0, 2, 0]).unwrap(), kernel.backward().unwrap()));
    assert_eq!((signature(&[]), signature(&[0, 1]), signature(&[9])), (None, None, None));
}

#[test]
fn what_the_language_lacks_is_answered_with_what_to_write() {
    for (body, remedy) in [
        ("out[i] = x[i].exp();", "write `exp(x)`"),
        ("out[i] = x[i].powi(2);", "write `pow(x, y)`"),
        ("out[i] = x[i] ** 2;", "write `pow(x, y)`"),
        ("out[i] = x[i] ^ 2;", "for a power, write `pow(x, y)`"),
        ("out[i] = ((i > 0) & (i < 3)) as f32;", "join conditions with `&&`"),
        ("let mut total = 0; out[i] = x[i];", "nothing is mutable"),
        ("out[i] = { let mut total = 0; total };", "nothing is mutable"),
        ("out[i] = { for j in 0..3 { x[j] } };", "a loop in one is a reduction"),
        ("while true { }", "the only loops are reductions"),
        ("let h[i in 0..N] = h[i - 1] + x[i]; out[i] = h[i];", "write a recurrence as a reduction"),
        ("const A = 1; out[i] = x[i];", "a `const` stands outside the kernel"),
        ("let a: f32 = 1; out[i] = x[i];", "a `let` has a value and no type"),
    ] {
        check_error(with_body("", body), remedy);
    }
}

#[test]
fn a_mistake_in_a_scatter_is_named() {
    for (body, message) in [
        ("out[i] += x[i];", "`+=` belongs in a `for`"),
        ("for i { out[i] = x[i]; }", "expected `+=`"),
        ("for i { x[i] += 1; }", "`+=` needs an output, or a `let` with only a shape"),
        ("for i { out[i, 0] += x[i]; }", "`out` has 1 axis"),
        ("out[i] = x[i]; for i { out[i] += 1; }", "`out` is already defined"),
        ("for i { out[i] += x[i]; } out[i] = 1;", "`out` is already defined"),
        ("let t: [N]; out[i] = t[i];", "nothing is added to `t`"),
        ("let t: i64[N]; for i { t[i] += 1; } out[i] = t[i];", "`+=` takes floats"),
        ("let t: i64[N]; for i { t[i] max= 1; } out[i] = t[i];", "`max=` takes floats"),
        ("for i { out[i] max= x[i]; out[i] += 1; }", "`out` is filled with `max=`; give `+=` a `let` of its own"),
        ("out[x[i] as i64] += x[i];", "`+=` belongs in a `for`"),
        ("for i { out[i] -= x[i]; }", "write `+= -(..)`"),
        ("for i { if i > 1 { continue; } out[i] += 1; }", "put what some must skip under an `if`"),
        ("for i { require(i > 1, \"no\"); out[i] += 1; }", "a `require` stands outside the `for`"),
        ("return x[0];", "there is no `return`"),
        ("out[i] = sum(j in ..i => x[j]);", "a range has a start"),
        ("out[i] = x.len();", "name a size in the signature"),
        ("out[i] min= x[i];", "`min=` belongs in a `for`"),
        ("let t: [N]; for i { t[i] += x[i] + t[i - 1]; } out[i] = t[i];", "`t` has been read"),
        ("let t: []; for i { t += x[i]; out[i] += t; }", "`t` has been read"),
        ("let t: [N]; for i { let t = x[i]; t[i] += 1; } out[i] = t[i];", "`+=` needs an output"),
        ("let t: [N]; for i { t[i] += x[i]; } out[i] = sum(j in 0..t[i] as i64 => x[j]);", "a range or a `require`"),
        ("let t: [N]; for i { t[i] += x[i]; } require[i](t[i] > 0, \"no\"); out[i] = 0;", "a range or a `require`"),
    ] {
        check_error(with_body("", body), message);
    }
    check_error(gatherfuse::compile("fn f(x: f32[K * K]) -> f32[K] { out[k] = 0; }"), "cannot be solved for `K`");
    check_error(gatherfuse::compile("fn f(x: f32[K + M]) -> f32[K] { out[k] = 0; }"), "and for one name");
}

#[test]
fn a_mistake_with_names_is_named() {
    let with = |value: &str| {
        let header = "enum Mode { Sum, Mean } enum Other { A } fn f(x: f32[N], mode: Mode = Mode::Sum) -> f32[N]";
        compile(&format!("{header} {{ out[i] = {value}; }}"))
    };
    for (value, message) in [
        ("(mode == Mode::Max) as f32", "`Mode` has no `Max`; use one of: `Mode::Sum`, `Mode::Mean`"),
        ("(mode == Other::A) as f32", "expected a `Mode`; use one of: `Mode::Sum`, `Mode::Mean`"),
        ("(mode == 1) as f32", "expected a `Mode`"),
        ("(mode == mean) as f32", "for the name of an enum, write `Mode::Mean`"),
        ("(mode == \"mean\") as f32", "there are no strings"),
        ("(mode == Kind::Sum) as f32", "unknown enum `Kind`"),
        ("mode + 1", "found a `Mode`; test it with `==` or `match`"),
        ("f32::exp(x[i])", "a function has no path; write `exp(..)`"),
        ("match mode { Mode::Sum => 1 }", "this `match` leaves out `Mode::Mean`"),
        ("match mode { }", "this `match` leaves out `Mode::Sum`, `Mode::Mean`"),
        ("match mode { Mode::Sum | Mode::Sum => 1, _ => 0 }", "an earlier pattern is the same"),
        ("match mode { _ => 0, Mode::Sum => 1 }", "`_` comes last"),
        ("match i { 0 => 1 }", "leaves out some integers"),
        ("match i { N => 1, _ => 0 }", "a pattern is a constant"),
        ("match i { 0..2 => 1, _ => 0 }", "expected `=>`"),
        ("match x[i] { _ => 0 }", "`match` takes a name of an `enum`, or an integer"),
        (&format!("match i {{ {} _ => 0 }}", chain(5000, |n, _| format!("{n} => 1,"))), "may have 64 patterns"),
    ] {
        check_error(with(value), message);
    }
    for (source, message) in [
        ("enum E { }", "from 1 to 64 names"),
        ("enum E { A = 1 }", "only lists names"),
        ("enum E { AB, Ab }", "a caller spells two names \"ab\""),
        ("enum Size { A }", "already names a type"),
        ("fn f(p: Padding) -> f32[] { out = 0; }", "unknown type `Padding`"),
        ("enum E { A } fn f(e: E = 0) -> f32[] { out = 0; }", "expected a `E`"),
        ("enum E { A } fn f(e: [E; L]) -> f32[] { out = 0; }", "only an option or a `const` is declared as a `E`"),
        ("fn h(a = 1, b) { a }", "`b` follows a parameter with a default"),
        ("fn h(a, b = 1) { a } fn f() -> f32[] { out = h(); }", "`h` takes 1 to 2 arguments, not 0"),
    ] {
        check_error(compile(source), message);
    }
    let kernel = &with("x[i]").unwrap()[0];
    assert_eq!(kernel.to_string(), "fn f(x: f32[N], mode: Mode = Mode::Sum) -> f32[N]");
    let refusal = |arg| kernel.call([Arg::Shape(DType::F32, vec![1]), arg]).plan().unwrap_err().to_string();
    assert_eq!(refusal(Arg::Choice("max".into())), r#"f: `mode` is "max", but must be one of ["sum", "mean"]"#);
    assert_eq!(refusal(Arg::Int(0)), r#"f: `mode` must be one of ["sum", "mean"]"#);
}

#[test]
fn a_chosen_name_gives_the_code_of_the_text_with_that_choice_made() {
    let loops = |helpers: &str, option: &str, sample: &str| {
        let header = format!("#[grad(x, at)] fn f(x: f32[C, H, W], at: f32[P, 2], {option}) -> f32[C, P]");
        let source = format!("{helpers} {header} {{ out[c, p] = {sample}; }}");
        let forward = &compile(&source).unwrap()[0];
        [forward, forward.backward().unwrap()].map(|kernel| kernel.dump(Emit::Loops, DType::F32).unwrap())
    };
    let by_hand = "
        fn tap(x, a) { (floor(x) as i64 + a, if a == 0 { 1 - (x - floor(x)) } else { x - floor(x) }) }
        fn sample(plane[H, W], y, x) {
            sum(a in 0..2, b in 0..2 => { let (i, wy) = tap(y, a); let (j, wx) = tap(x, b); wy * wx * plane[i, j] })
        }";
    let expected = loops(by_hand, "", "sample(x[c], at[p, 0], at[p, 1])");
    assert!(loops("use std::sampling;", "", "linear_2d(x[c], at[p, 0], at[p, 1])") == expected);
    let chosen = loops("use std::sampling;", "padding: Padding", "linear_2d(x[c], at[p, 0], at[p, 1], padding)");
    assert_eq!(chosen[0].lines().count(), expected[0].lines().count());
}

#[test]
fn a_constant_keeps_its_value_and_hides_no_function() {
    let value = |source: &str| compile(source).unwrap()[0].call([]).run().unwrap()[0].as_array::<f64>().unwrap()[[]];
    assert_eq!(value("const sigmoid = 3.0; fn f() -> f64[] { out = sigmoid * sigmoid(0.0); }"), 1.5);
    assert_eq!(
        value("const THIRD: f64 = 1.0 / 3.0; fn f() -> (a: f64[], b: f32[]) { (a, b) = (THIRD, 0); }"),
        1.0 / 3.0
    );
    check_error(with_body("const B: i64 = 2.7;", "out[i] = x[i] * B;"), "expected `i64`, found `f32`");
    check_error(with_body("const B = 2;", "out[i] = B(x[i]);"), "`B` is a constant, not a function");
}

#[test]
fn a_dump_tells_two_indices_of_one_name_apart() {
    let helper = "fn after(x[N], at) { sum(j in 0..N => x[at + j]) }";
    let graph = with_body(helper, "out[j] = after(x, j);").unwrap()[0].dump(Emit::Graph, DType::F32).unwrap();
    assert!(graph.contains("out[j in 0..N] = sum(j' in 0..N => x[j + j']);"), "{graph}");
}

#[test]
fn a_mistake_in_a_block_is_named() {
    for (body, message) in [
        ("out[i] = { abs(x[i]); };", "this value is not used; a block ends with its value"),
        ("abs(n); out[i] = x[i];", "this value is not used; name it with `let`"),
        ("out[i] = { require(n > 0, \"no\"); };", "expected a value, but this gives none"),
        ("out[i] = { let y[j in 0..N] = y[j - 1]; y[i] };", "a `let` cannot read itself"),
        ("out[i] = { let y[j in 0..N] = x[j]; y };", "`y` has 1 axis, but 0 indices here"),
        ("out[i] = { let y[j in 0..N] = x[j] * i; y };", "`y` has 1 axis, but 0 indices here"),
        ("let t: [N]; out[i] = { let u: []; for j { t[j] += x[j]; } 0 };", "a block fills only its own `let`s"),
        ("out[i] = { let t: [N]; t[i] };", "nothing is added to `t`"),
        ("out[i] = { let t: [N]; let u = t[i]; for j { t[j] += x[j]; } u };", "`t` has been read"),
        ("out[i] = sum(j in 0..i => { let t: []; for k { t += x[k] * j; } t });", "whose range is not a size"),
    ] {
        check_error(with_body("", body), message);
    }
    let indices = |name| chain(9, |n, _| format!("{name}{n} in 0..2, ")) + &format!("{name} in 0..2");
    let sum = chain(9, |n, _| format!("j{n} + "));
    let body = format!("out[i] = sum({} => {{ let y[{}] = {sum}1; x[i] }});", indices("j"), indices("k"));
    check_error(with_body("", &body), "there may be 16 axes at most");
}

#[test]
fn a_mistake_with_batch_axes_is_named() {
    for (signature, message) in [
        ("(x: f32[.., N]) -> f32[]", "batch axes have a name, as in `..B`"),
        ("(x: f32[..B], y: f32[..A]) -> f32[]", "a kernel has one set of batch axes; write `..B`"),
        ("(x: f32[..B], y: f32[B]) -> f32[]", "`B` stands for any number of axes; write `..B`"),
        ("(x: f32[..B, ..B]) -> f32[]", "a shape has `..B` only once"),
        ("(x: f32[N]) -> f32[..B]", "no input has the batch axes `..B`"),
        ("(x: [f32[..B]; L]) -> f32[]", "the tensors of a list have no batch axes"),
    ] {
        check_error(compile(&format!("fn f{signature} {{ out = 0; }}")), message);
    }
    let header = "fn f(x: f32[..B, N], y: f32[..B]) -> f32[..B]";
    check_error(compile(&format!("{header} {{ out[b] = y[..b]; }}")), "one plain index runs over all batch axes");
    let kernel = &compile(&format!("{header} {{ out[b] = y[b]; }}")).unwrap()[0];
    assert_eq!(kernel.to_string(), header);
    for (x, y, message) in [
        (&[][..], &[][..], "`x` has shape [], but must be [..B, N]"),
        (&[1; 10], &[1; 9], "but must be [..B, N], with 8 batch axes at most"),
        (&[2, 3, 4], &[6], "`y` has shape [6], but must be [B.0, B.1]"),
        (&[2, 3, 4], &[3, 2], "but must be [B.0, B.1], where `x` makes B.0 = 2"),
    ] {
        let error = kernel.call([x, y].map(|shape| Arg::Shape(DType::F32, shape.to_vec()))).plan().unwrap_err();
        assert!(error.to_string().ends_with(message), "{error}");
    }
}
