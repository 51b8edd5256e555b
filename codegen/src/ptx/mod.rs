//! Prints loop nests as PTX, which the NVIDIA driver compiles when it loads the module.
//!
//! The text is for sm_70 and later. Every float operation names its rounding, so that the driver neither fuses nor
//! approximates any.

mod arithmetic;
mod memory;
mod registers;
mod statements;
mod templates;

use gatherfuse_schedule::loops::Kernel;

/// The name of the entry for the kernel at `position` in its module.
pub fn entry_name(position: usize, kernel: &Kernel) -> String {
    format!("k{position}_{}", kernel.name.replace(|c: char| !c.is_ascii_alphanumeric(), "_"))
}

/// One module with an entry for each kernel. An entry takes one block of bytes: the argument words that it passes, then
/// the number of the first task of the grid.
pub fn module<'k>(title: &str, kernels: impl IntoIterator<Item = &'k Kernel>) -> String {
    let entries = kernels
        .into_iter()
        .enumerate()
        .map(|(position, kernel)| statements::entry(entry_name(position, kernel), kernel));
    templates::Module { title: &comment(title), entries: entries.collect() }.to_string()
}

/// The assembler refuses anything but ASCII, even in a comment.
fn comment(text: &str) -> String {
    text.replace(|c: char| !c.is_ascii_graphic(), " ")
}
