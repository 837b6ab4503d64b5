//! Handlers written as a user would write them. `cargo ptx` compiles each file to `bench/ptx/`.

pub mod bulk;
pub mod full_shards;
pub mod grid;
pub mod logging;
pub mod many;
pub mod marks;
pub mod matvec;
pub mod reordered;
pub mod shapes;
pub mod single;
pub mod unruly;

/// The committed PTX called `$name`.
macro_rules! committed_ptx {
    ($name:literal) => {
        include_str!(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/bench/ptx/",
            $name,
            ".ptx"
        ))
    };
}
pub(crate) use committed_ptx;

/// The program `$handlers`, with the committed PTX called `$name`.
macro_rules! committed {
    ($handlers:ty, $name:literal) => {{
        let ptx = $crate::programs::committed_ptx!($name);
        // SAFETY: this PTX is compiled from the source of `$handlers`, or from its C++ twin.
        unsafe { warpmail::Program::from_ptx::<$handlers>(ptx) }
    }};
}
pub(crate) use committed;
