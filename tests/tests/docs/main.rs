//! Runs every example in the README and the docs. Each page has a module that holds its examples
//! word for word, and `pages` fails if one is missing.

mod buffers;
mod clients;
mod deploying;
mod grids;
mod handlers;
mod handlers_cuda;
mod logging;
mod messages;
mod models;
mod pages;
mod pushing;
mod readme;
mod server;
mod sharing;
mod testing;

/// Stands in for [`warpmail::Runtime`], so that an example's `Runtime::builder()` selects the
/// backend under test.
enum Runtime {}

impl Runtime {
    fn builder() -> warpmail::Builder {
        warpmail_tests::builder()
    }
}
