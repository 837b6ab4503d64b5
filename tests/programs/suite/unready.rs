//! A program whose state cannot be initialised.

fn open(state: &mut [u32; 2]) {
    state[0] = 1 / state[1];
}

warpmail::program! {
    pub struct Unready {
        state: [u32; 2] = open,
    }
    thread Anything(u32) -> u32;
}
