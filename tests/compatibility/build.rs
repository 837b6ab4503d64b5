//! Compiles both programs for the GPU.

fn main() {
    warpmail_build::rust("src/handlers.rs");
    warpmail_build::cuda("src/header.cu");
}
