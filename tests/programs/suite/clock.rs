//! Time, so that no test handler can run for ever.

/// How long a handler waits to be told to stop.
const LIFE_MICROS: u32 = 20_000_000;

#[cfg(target_arch = "nvptx64")]
fn micros() -> u64 {
    let nanos: u64;
    // SAFETY: it only reads a register.
    unsafe { core::arch::asm!("mov.u64 {}, %globaltimer;", out(reg64) nanos) };
    nanos / 1000
}

#[cfg(not(target_arch = "nvptx64"))]
fn micros() -> u64 {
    static START: std::sync::OnceLock<std::time::Instant> = std::sync::OnceLock::new();
    std::thread::sleep(std::time::Duration::from_micros(20));
    let start = START.get_or_init(std::time::Instant::now);
    start.elapsed().as_micros() as u64
}

/// Returns after `duration` microseconds.
pub fn busy(duration: u32) {
    let end = micros() + u64::from(duration);
    while micros() < end {}
}

/// Asks `should_stop` until it says so, a fixed number of times at most, as every thread of a
/// block must.
#[inline(always)]
pub fn until_stopped(mut should_stop: impl FnMut() -> bool) -> Result<(), warpmail::Failure> {
    for _ in 0..LIFE_MICROS / 50 {
        if should_stop() {
            return Err(warpmail::Failure::INTERRUPTED);
        }
        busy(50);
    }
    Ok(())
}
