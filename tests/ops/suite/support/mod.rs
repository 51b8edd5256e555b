//! What the cases are written with. Tests hold numbers as `f64`, to which every dtype widens exactly.

mod arrays;
mod case;
mod check;
mod formula;

pub use arrays::*;
pub use case::*;
pub use check::*;
pub use formula::*;
