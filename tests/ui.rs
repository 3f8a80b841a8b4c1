//! Each mistake gives one error, on the guilty token.

#[test]
fn mistakes_do_not_compile() {
    trybuild::TestCases::new().compile_fail("../ui/*.rs");
}
