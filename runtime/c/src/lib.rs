//! warpmail's C library. The comments on its items are those of `include/warpmail.h`.
//!
//! # Safety
//! Every function trusts a pointer that is not null to be what the header says, and a handle not to
//! have been freed.
#![allow(non_camel_case_types, clippy::missing_safety_doc)]

mod buffers;
mod calls;
mod pointers;
mod programs;
mod runtimes;
mod settings;
mod status;
