//! The frames of a module and of its control flow, and the building blocks that take several instructions.

use askama::Template;

use super::registers::Class;

#[derive(Template)]
#[template(path = "module.ptx", escape = "none")]
pub(super) struct Module<'a> {
    pub title: &'a str,
    pub entries: Vec<String>,
}

#[derive(Template)]
#[template(path = "entry.ptx", escape = "none")]
pub(super) struct Entry {
    pub name: String,
    pub words: usize,
    pub threads: i64,
    pub blocks: i64,
    pub registers: Vec<(Class, usize)>,
    pub body: String,
}

#[derive(Template)]
#[template(path = "for.ptx", escape = "none")]
pub(super) struct For {
    pub label: usize,
    pub ty: &'static str,
    pub counter: String,
    pub start: String,
    pub end: String,
    pub step: String,
    pub test: String,
    pub body: String,
}

#[derive(Template)]
#[template(path = "while.ptx", escape = "none")]
pub(super) struct While {
    pub label: usize,
    pub head: String,
    pub condition: String,
    pub body: String,
}

#[derive(Template)]
#[template(path = "if.ptx", escape = "none")]
pub(super) struct If {
    pub label: usize,
    pub condition: String,
    pub then: String,
    pub otherwise: String,
}

#[derive(Template)]
#[template(path = "task.ptx", escape = "none")]
pub(super) struct Task<'a> {
    pub result: &'a str,
    pub words: usize,
    pub block: String,
    pub first: String,
}

#[derive(Template)]
#[template(path = "divide.ptx", escape = "none")]
pub(super) struct Divide<'a> {
    pub result: &'a str,
    pub is_remainder: bool,
    pub bits: i64,
    pub a: String,
    pub b: String,
    pub spare: String,
    pub special: String,
}

#[derive(Template)]
#[template(path = "divide_by_shift.ptx", escape = "none")]
pub(super) struct DivideByShift<'a> {
    pub result: &'a str,
    pub is_remainder: bool,
    pub bits: i64,
    pub a: String,
    pub divisor: i64,
    pub spare: String,
}

#[derive(Template)]
#[template(path = "extreme.ptx", escape = "none")]
pub(super) struct Extreme<'a> {
    pub result: &'a str,
    pub op: &'static str,
    pub ty: &'static str,
    pub a: String,
    pub b: String,
    pub is_nan: String,
}

#[derive(Template)]
#[template(path = "truncate.ptx", escape = "none")]
pub(super) struct Truncate<'a> {
    pub result: &'a str,
    pub ty: &'static str,
    pub x: String,
    pub is_nan: String,
}

#[derive(Template)]
#[template(path = "narrow_bf16.ptx", escape = "none")]
pub(super) struct NarrowBf16<'a> {
    pub result: &'a str,
    pub x: String,
    pub odd: String,
    pub is_nan: String,
}

#[derive(Template)]
#[template(path = "shuffle.ptx", escape = "none")]
pub(super) struct Shuffle<'a> {
    pub result: &'a str,
    pub x: String,
    pub source: String,
    /// For 64 bits.
    pub halves: Option<[String; 2]>,
}
