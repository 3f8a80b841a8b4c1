//! Each mistake gives one error, on the guilty token. The messages do not depend on the servers.

#![cfg(not(any(feature = "postgres", feature = "mysql", feature = "mariadb")))]

#[test]
fn mistakes_do_not_compile() {
    trybuild::TestCases::new().compile_fail("ui/*.rs");
}
