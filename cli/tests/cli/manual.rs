//! The commands that the manual shows work, and print what it says.

use crate::folder::Folder;

const CLI: &str = include_str!("../../../docs/cli.md");
const LANGUAGE: &str = include_str!("../../../docs/language.md");

fn blocks(page: &'static str, language: &str) -> Vec<&'static str> {
    let blocks: Vec<_> =
        page.split("```").skip(1).step_by(2).filter_map(|block| block.strip_prefix(language)).collect();
    assert!(!blocks.is_empty());
    blocks
}

#[test]
fn each_transcript_is_what_the_command_prints() {
    for block in [CLI, LANGUAGE].into_iter().flat_map(|page| blocks(page, "console\n$ gatherfuse ")) {
        let (command, shown) = block.split_once('\n').unwrap();
        let printed = Folder::new().succeeds(command);
        assert!(printed.starts_with(shown.strip_suffix("...\n").unwrap()), "{command}\n{printed}");
    }
}

/// `run` needs the reader's own files, so it only has to get as far as looking for them. `bench` has tests of its own.
#[test]
fn each_command_is_accepted() {
    let folder = Folder::new();
    std::fs::create_dir(folder.path("examples")).unwrap();
    folder.write("examples/roi_align_3d.gf", include_str!("../../../examples/roi_align_3d.gf"));
    for line in blocks(CLI, "sh\n").concat().replace("\\\n", "").lines() {
        let words: Vec<_> = line.strip_prefix("gatherfuse ").unwrap().split_whitespace().collect();
        match words[..] {
            ["run", _, flag, file, ..] => folder.fails(&words.join(" "), &format!("{flag}: cannot read {file}")),
            ["bench", ..] => assert!(folder.succeeds(&format!("{} --help", words.join(" "))).contains("Usage")),
            _ => assert!(!folder.succeeds(&words.join(" ")).is_empty()),
        }
    }
}
