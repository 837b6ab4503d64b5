//! The device side of warpmail.
#![no_std]

/// The folder that holds this crate's source, which the build helper compiles for the GPU.
#[cfg(not(target_arch = "nvptx64"))]
#[doc(hidden)]
pub const SOURCE_DIR: &str = env!("CARGO_MANIFEST_DIR");
