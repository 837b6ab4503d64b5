//! A host address means nothing to the GPU, and safe code could follow a forged one.
warpmail::message! {
    pub struct Raw { pub data: *const f32 }
    pub struct Borrowed { pub data: &'static f32 }
    pub struct Address { pub data: usize }
}

fn main() {}
