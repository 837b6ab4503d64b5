//! Compiles the programs for the GPU.

use warpmail_build::Build;

fn main() {
    warpmail_build::package("compatibility-model");
    warpmail_build::rust("src/handlers.rs");
    warpmail_build::cuda("src/header.cu");

    let checked: Build = Build::file("src/handlers.rs")
        .no_default_features()
        .features(["unused"])
        .checks(true)
        .name("checked");
    checked.clone().compile();
    let _: Build = Build::package("compatibility-model");
}
