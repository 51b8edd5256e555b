//! The machine code of roi_align for an H100, read back by NVIDIA's disassembler, whose path is in `NVDISASM`.

use std::process::Command;

use gatherfuse::{DType, Kernel, ops};
use gatherfuse_runtime::testing::every_ptx;

use crate::entries::assemble;

/// What one turn of a loop has.
#[derive(Debug)]
struct Loop {
    instructions: usize,
    global_loads: usize,
    /// Those of them that take 16 bytes.
    vector_loads: usize,
    shared_loads: usize,
    /// Calls, and the reciprocals with which a division starts.
    divisions: usize,
}

/// The registers of the last entry of one of a kernel's variants, and its innermost loops that read global memory.
fn inner_loops(kernel: &Kernel, variant: usize) -> (usize, Vec<Loop>) {
    let ptx = every_ptx(kernel, DType::F32, DType::F32).nth(variant).unwrap();
    let name = ptx.rsplit(".entry ").next().unwrap().split('(').next().unwrap();
    let (folder, report) = assemble(&ptx, "sm_90", true).unwrap();
    let after = |text: &str, start: &str| text.split_once(start).unwrap().1.to_owned();
    let registers = after(&after(&report, &format!("'{name}'")), "Used ").split(' ').next().unwrap().parse().unwrap();

    let mut command = Command::new(std::env::var_os("NVDISASM").expect("NVDISASM holds the disassembler's path"));
    let listing = command.arg("--print-code").arg(folder.path().join("module.cubin")).output().unwrap().stdout;
    let code = after(&String::from_utf8(listing).unwrap(), &format!("\n.text.{name}:"));
    let lines: Vec<_> = code.split("\n.text.").next().unwrap().lines().collect();
    let start = |end: usize| {
        let label = lines[end].split_once("BRA `(")?.1.split(')').next()?;
        lines[..end].iter().position(|line| line.strip_suffix(':') == Some(label))
    };
    let all: Vec<_> = (0..lines.len()).filter_map(|end| Some(start(end)?..end + 1)).collect();
    // Where a loop leaves by a branch back to the one around it, the two overlap. The inner one starts later.
    let innermost =
        all.iter().filter(|outer| !all.iter().any(|other| outer.contains(&other.start) && other.start > outer.start));
    let loops = innermost.map(|range| {
        let count = |word: &str| lines[range.clone()].iter().filter(|line| line.contains(word)).count();
        Loop {
            instructions: count(";"),
            global_loads: count(" LDG"),
            vector_loads: count(" LDG.E.128"),
            shared_loads: count(" LDS"),
            divisions: count(" CALL") + count(" MUFU"),
        }
    });
    (registers, loops.filter(|found| found.global_loads > 0).collect())
}

/// One loop takes a tap's `lanes` in vectors, and others take them one by one, so many `at_once`. Each has at most so many
/// instructions. With 64 registers or more, a multiprocessor holds at most 32 warps.
fn check((kernel, variant): (&Kernel, usize), [lanes, at_once]: [usize; 2], most_instructions: [usize; 2]) {
    let (registers, mut loops) = inner_loops(kernel, variant);
    println!("{}: {registers} registers, {loops:#?}", kernel.name());
    assert!((64..=80).contains(&registers));
    // Those that also end blocks, whose totals are in shared memory, serve only long bins.
    loops.retain(|found| found.shared_loads != 1 + lanes);
    loops.sort_by_key(|found| found.vector_loads == 0);
    let loads = loops.iter().map(|found| (found.global_loads, found.vector_loads, found.shared_loads, found.divisions));
    let expected = [vec![(lanes / 4, lanes / 4, 1, 0)], vec![(at_once, 0, 1, 0); lanes / at_once]];
    assert_eq!(Vec::from_iter(loads), expected.concat());
    assert!(loops.iter().all(|found| found.instructions <= most_instructions[usize::from(found.vector_loads == 0)]));
}

#[test]
#[ignore = "needs ptxas and nvdisasm, which scripts/test installs"]
fn forward() {
    check((ops::roi_align::kernel(), 0), [8, 2], [36, 22]);
}

/// The second variant is for fewer than 128 channels.
#[test]
#[ignore = "needs ptxas and nvdisasm, which scripts/test installs"]
fn backward() {
    check((ops::roi_align::kernel().backward().unwrap(), 1), [16, 16], [62, 105]);
}
