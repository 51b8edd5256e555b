//! The matchers' labels do not depend on the number of threads.

use crate::suite::matching::{ODDITIES, Scene};

/// Many anchors, many objects, and both.
#[test]
fn labels_are_the_formula_s_on_any_threads() {
    for (seed, sizes) in (0..).zip([[3, 50_021], [2003, 67], [150, 3001]]) {
        for (oddity, threads) in ODDITIES.into_iter().flat_map(|oddity| [1, 2, 3, 8].map(|threads| (oddity, threads))) {
            Scene::new(seed, sizes, oddity).check(|kernel, args| kernel.call(args).threads(threads).run().unwrap());
        }
    }
}
