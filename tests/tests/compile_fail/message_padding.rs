//! Padding would send uninitialised bytes.
warpmail::message! {
    pub struct Inner { pub flag: u8, pub count: u32 }
    pub struct Trailing { pub id: u64, pub count: u32 }
}

fn main() {}
