//! Mistakes that must not compile. Each case in `compile_fail/` says what it would have broken.
//!
//! After changing a case, `TRYBUILD=overwrite cargo test --test compile_fail` records its error.

#[test]
#[rustversion::attr(
    not(stable(1.95)),
    ignore = "the recorded errors are those of Rust 1.95"
)]
fn mistakes_do_not_compile() {
    trybuild::TestCases::new().compile_fail("tests/compile_fail/*.rs");
}
