//! Pins each message of the checker, at its token. `TRYBUILD=overwrite cargo test --test diagnostics` accepts a change.

#[test]
fn every_mistake_is_reported_at_its_token() {
    trybuild::TestCases::new().compile_fail("tests/diagnostics/*.rs");
}
