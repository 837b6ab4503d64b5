//! What Rust needs of a program on the GPU, where there is no standard library.

#[panic_handler]
fn panic(info: &core::panic::PanicInfo) -> ! {
    let (file, line) = info
        .location()
        .map_or(("", 0), |place| (place.file(), place.line()));
    // SAFETY: only handlers panic, and the text is static.
    unsafe { crate::abi::panic(file.as_ptr(), file.len() as u32, line) };
    crate::platform::exit()
}

/// Comparing slices calls this, and the GPU has no C library.
#[cfg(not(warpmail_serve))]
#[unsafe(no_mangle)]
unsafe extern "C" fn memcmp(left: *const u8, right: *const u8, len: usize) -> i32 {
    for index in 0..len {
        // SAFETY: the caller passes `len` readable bytes on each side. Volatile reads keep the
        // compiler from turning this loop back into a call to `memcmp`.
        let (a, b) = unsafe {
            (
                left.add(index).read_volatile(),
                right.add(index).read_volatile(),
            )
        };
        if a != b {
            return i32::from(a) - i32::from(b);
        }
    }
    0
}
