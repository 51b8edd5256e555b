//! The source of every decision that makes a program. Any list of numbers is a valid one, and smaller is simpler.

use std::ops::Range;

use fastrand::Rng;

pub struct Choices {
    source: Source,
    pub made: Vec<usize>,
    /// The choices that made each expression or statement.
    pub spans: Vec<Range<usize>>,
}

enum Source {
    Random(Rng),
    /// Then zeros.
    Replay(std::vec::IntoIter<usize>),
}

impl Choices {
    pub fn random(seed: u64) -> Choices {
        Choices { source: Source::Random(Rng::with_seed(seed).fork()), made: vec![], spans: vec![] }
    }

    pub fn replay(choices: Vec<usize>) -> Choices {
        Choices { source: Source::Replay(choices.into_iter()), made: vec![], spans: vec![] }
    }

    /// A position in `weights`, never one whose weight is 0.
    pub fn weighted(&mut self, weights: &[usize]) -> usize {
        let mut tickets = (0..weights.len()).flat_map(|position| std::iter::repeat_n(position, weights[position]));
        let choice = match &mut self.source {
            Source::Random(rng) => tickets.nth(rng.usize(..weights.iter().sum::<usize>())),
            Source::Replay(rest) => {
                rest.next().filter(|&choice| weights.get(choice).is_some_and(|&weight| weight > 0)).or(tickets.next())
            }
        };
        self.made.push(choice.expect("some weight is not 0"));
        self.made[self.made.len() - 1]
    }

    pub fn below(&mut self, count: usize) -> usize {
        self.weighted(&vec![1; count])
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.weighted(&[count - 1, 1]) == 1
    }

    pub fn pick<T: Clone>(&mut self, options: &[T]) -> T {
        options[self.below(options.len())].clone()
    }
}
