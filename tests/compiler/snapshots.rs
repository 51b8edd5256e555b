//! The printed graph, backward and fusion decisions of two kernels. `cargo insta review` accepts a change.

use gatherfuse::{DType, Emit, Kernel};

use crate::values::kernels::MATCHER;

fn check(forward: &Kernel) {
    for kernel in [forward, forward.backward().unwrap()] {
        let [graph, fusion] = [Emit::Graph, Emit::Fusion].map(|emit| kernel.dump(emit, DType::F32).unwrap());
        let (reasons, _fused_graph) = fusion.split_once("\n\n").unwrap();
        insta::with_settings!({ prepend_module_to_snapshot => false, omit_expression => true }, {
            insta::assert_snapshot!(format!("{}_graph", kernel.name()), graph);
            insta::assert_snapshot!(format!("{}_fusion", kernel.name()), reasons);
        });
    }
}

#[test]
fn roi_align() {
    check(gatherfuse::ops::roi_align::kernel());
}

#[test]
fn matcher() {
    check(&gatherfuse::compile(MATCHER).unwrap()[0]);
}
