//! The GPUs that the mock can present, with the figures of NVIDIA's data sheets.

use std::env;
use std::ffi::CStr;

pub struct Card {
    pub name: &'static CStr,
    pub sms: i64,
    pub capability: (i64, i64),
    /// The most shared memory that a block can opt in to.
    pub shared_kib: i64,
}

impl Card {
    /// The card that `WARPMAIL_MOCK_CARD` names.
    pub fn chosen() -> Self {
        let (name, sms, capability, shared_kib) = match env::var("WARPMAIL_MOCK_CARD").as_deref() {
            Err(_) => (c"Mock GPU", 32, (9, 0), 227),
            Ok("T4") => (c"Mock T4", 40, (7, 5), 64),
            Ok("L4") => (c"Mock L4", 58, (8, 9), 99),
            Ok("A100") => (c"Mock A100", 108, (8, 0), 163),
            Ok(other) => panic!("WARPMAIL_MOCK_CARD is {other:?}: set it to T4, L4 or A100"),
        };
        Self {
            name,
            sms,
            capability,
            shared_kib,
        }
    }
}
