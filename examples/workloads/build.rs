//! Embeds the builds for smaller GPUs, which are not committed, if `cargo ptx` has made them.

use std::path::Path;
use std::{env, fs, io};

const FOLDER: &str = "ptx/smaller";
const FILES: [&str; 4] = [
    "tick_in_state.ptx",
    "nearest_192.ptx",
    "nearest_64.ptx",
    "nearest_24.ptx",
];
/// The runtime reports this if a GPU needs that build.
const MISSING: &str = "// warpmail: unavailable: this GPU needs a smaller build: run `.ci/install-tools` and `cargo ptx`, and build again";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=ptx");
    let out = env::var_os("OUT_DIR").expect("cargo sets it");
    FILES.into_iter().try_for_each(|file| {
        let ptx = fs::read_to_string(Path::new(FOLDER).join(file));
        fs::write(
            Path::new(&out).join(file),
            ptx.as_deref().unwrap_or(MISSING),
        )
    })
}
