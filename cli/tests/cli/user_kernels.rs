//! Kernels in a user's file: several outputs and gradients, fixed element types, and mistakes.

use crate::folder::{Folder, npy};

const BOTH: &str = "run --file kernels.gf both --a a.npy --b b.npy";

fn with_vectors() -> Folder {
    let folder = Folder::new();
    folder.save("a.npy", "(2,)", &[1.0, 2.0]);
    folder.save("b.npy", "(2,)", &[10.0, 30.0]);
    folder
}

#[test]
fn several_outputs_and_gradients_go_in_order() {
    let folder = with_vectors();
    folder.succeeds(&format!("{BOTH} --out p --out d --grad a.npy --grad b.npy --grad-out da --grad-out db"));
    let results = ["p", "d", "da", "db"].map(|name| folder.load::<f32>(name).1);
    assert_eq!(results, [[10.0, 60.0], [9.0, 28.0], [0.0, 30.0], [11.0, 34.0]]);
    folder.fails(
        &format!("{BOTH} --out p"),
        "give --out one file for each of: product, difference (expected 2, found 1)\n",
    );
}

#[test]
fn a_default_of_true_can_be_turned_off_and_a_float_can_be_negative() {
    let folder = with_vectors();
    folder.succeeds("run both --a a.npy --b b.npy --out p --out d --negate false --gain -.5 --file=kernels.gf");
    assert_eq!(["p", "d"].map(|name| folder.load::<f32>(name).1), [[-5.0, -30.0], [-9.0, -28.0]]);
}

#[test]
fn an_option_of_names_takes_a_word() {
    let (folder, total) = (with_vectors(), "run --file kernels.gf total --x b.npy --out y.npy");
    for (option, expected) in [("", 40.0), (" --how running_mean", 20.0)] {
        folder.succeeds(&format!("{total}{option}"));
        assert_eq!(folder.load::<f32>("y.npy").1, [expected]);
    }
    assert!(folder.succeeds(&format!("{total} --help")).contains("[possible values: sum, running_mean]"));
}

#[test]
fn a_file_is_converted_to_the_type_that_its_parameter_declares() {
    let (folder, take) = (with_vectors(), "run --file kernels.gf take --table b.npy --ids ids.npy --out y.npy");
    folder.write("ids.npy", npy("<i8", "(1,)", 1i64.to_le_bytes()));
    folder.succeeds(take);
    assert_eq!(folder.load::<f32>("y.npy").1, [30.0]);
    folder.fails(
        &format!("{take} --grad a.npy --grad-out da"),
        "`take` has no backward; name its inputs in `#[grad(..)]`\n",
    );
    folder.write("ids.npy", npy("<i8", "(1,)", (1i64 << 32).to_le_bytes()));
    folder.fails(take, "--ids: cannot use ids.npy: it holds 4294967296, which does not fit i32\n");
    folder.save("ids.npy", "(1,)", &[0.5]);
    folder.fails(take, "--ids: cannot use ids.npy: it holds f32, but must hold i32\n");
}

#[test]
fn a_parameter_named_as_an_option_is_refused_where_they_collide() {
    let folder = with_vectors();
    let cause = "parameter `threads` of `clash` would be `--threads`, which `gatherfuse run` already uses; rename the parameter\n";
    folder.fails("run --file kernels.gf clash --x a.npy --threads 2 --out y.npy", cause);
    folder.fails("run --file kernels.gf clash --help", cause);
    assert!(folder.succeeds("dump --file kernels.gf clash").contains("fn clash("));
}

#[test]
fn a_bad_source_is_named() {
    let folder = Folder::new();
    folder.fails("list --file missing.gf", "cannot read missing.gf: ");
    folder.write("bad.gf", "fn f(x: f32[N]) -> f32[N] {\n    out[n] = y[n];\n}");
    folder.fails("run --file bad.gf f", "bad.gf:2:14: ");
    folder.write("bad.gf", "");
    folder.fails("list --file bad.gf", "bad.gf defines no kernel");
}

#[cfg(target_os = "linux")]
#[test]
fn a_file_whose_name_is_not_utf_8_is_read() {
    use std::ffi::OsStr;
    use std::os::unix::ffi::OsStrExt;

    let (folder, name) = (Folder::new(), OsStr::from_bytes(b"\xe9.gf"));
    let listed = folder.succeeds("list --file kernels.gf");
    std::fs::rename(folder.path("kernels.gf"), folder.path("").join(name)).unwrap();
    for words in [&[OsStr::from_bytes(b"--file=\xe9.gf")][..], &["--file".as_ref(), name]] {
        let output = folder.command("list").args(words).output().unwrap();
        assert_eq!(output.stdout, listed.as_bytes(), "{output:?}");
    }
}

#[test]
fn every_kind_of_line_end_gives_the_same_kernels_and_places() {
    let folder = Folder::new();
    let listed = folder.succeeds("list --file kernels.gf");
    for end in ["\r", "\r\n"] {
        let write = |name, text: &str| folder.write(name, text.replace('\n', end));
        write("saved.gf", include_str!("kernels.gf"));
        assert_eq!(folder.succeeds("list --file saved.gf"), listed);

        write("main.gf", "// One.\nuse \"module.gf\";\nfn f(x: f32[]) -> f32[] {\n    out = double(y);\n}\n");
        write("module.gf", "// Two.\nfn double(x) { x + x }\n");
        folder.fails("list --file main.gf", "main.gf:4:18: unknown name `y`");
        write("module.gf", "// Two.\nfn double(x: f32[])\n\n");
        folder.fails("list --file main.gf", "main.gf:2:5: in module \"module.gf\": line 2, column 20: unexpected end");
    }
}

#[test]
fn a_second_file_is_refused_wherever_it_stands() {
    let folder = Folder::new();
    folder.write("a.gf", "fn k(x: f32[N, M]) -> f32[N, M] { out[n, m] = x[n, m]; }");
    for words in [
        "run --file a.gf k --file kernels.gf --x r.npy --out y.npy",
        "run --file=a.gf k --x r.npy --out y.npy --file a.gf",
        "dump --file a.gf k --file=missing.gf",
        "list --file missing.gf --file a.gf",
    ] {
        folder.fails(words, "the argument '--file <FILE>' cannot be used multiple times\n");
        assert_eq!(folder.command(words).output().unwrap().status.code(), Some(2));
    }
}
