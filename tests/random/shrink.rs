//! Makes a failing program smaller by editing the choices that made it.

use crate::choices::Choices;
use crate::program::Program;

const MAX_ATTEMPTS: usize = 1500;

/// The simplest program found that still `fails`, starting from one that does.
pub fn shrink(mut best: Program, fails: impl Fn(&Program) -> bool) -> Program {
    let mut tried = std::collections::HashSet::new();
    let size = |program: &Program| (program.choices.made.len(), program.choices.made.clone());
    loop {
        let candidates = edits(&best.choices).into_iter().map(|edit| Program::new(Choices::replay(edit)));
        let mut untried = candidates.filter(|candidate| {
            size(candidate) < size(&best) && tried.len() < MAX_ATTEMPTS && tried.insert(candidate.choices.made.clone())
        });
        match untried.find(&fails) {
            Some(smaller) => best = smaller,
            None => return best,
        }
    }
}

/// Boldest first: each span made trivial, dropped, or replaced by one inside it; then each choice lowered.
fn edits(Choices { made, spans, .. }: &Choices) -> Vec<Vec<usize>> {
    let mut spans = spans.clone();
    spans.sort_by_key(|span| std::cmp::Reverse(span.len()));
    let with = |start: usize, end: usize, middle: &[usize]| [&made[..start], middle, &made[end..]].concat();
    let mut edits = vec![];
    for span in &spans {
        let inner = spans.iter().filter(|inner| *inner != span && span.start <= inner.start && inner.end <= span.end);
        let middles = [&[0][..], &[]].into_iter().chain(inner.take(4).map(|inner| &made[inner.clone()]));
        edits.extend(middles.map(|middle| with(span.start, span.end, middle)));
    }
    for (at, &choice) in made.iter().enumerate().filter(|&(_, &choice)| choice > 0) {
        edits.extend([0, 1, choice / 2].map(|lower| with(at, at + 1, &[lower])));
    }
    edits
}
