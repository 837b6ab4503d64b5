//! Whether the settings and the compiled program fit the GPU.

use crate::driver::{DeviceInfo, Function, Module};
use crate::error::{Error, ErrorKind, Result};
use crate::settings::{Residency, Settings};

/// The compiler spills a few registers of most large programs, at little cost.
const TOLERATED_SPILL_BYTES: usize = 512;
/// A program with no more local memory than this has few spills, and is not examined.
const TOLERATED_LOCAL_BYTES: usize = 768;

pub fn check_residency(settings: &Settings, info: &DeviceInfo) -> Result<()> {
    let obstacle = if info.has_watchdog() {
        "this GPU has a display watchdog, which would end the kernel"
    } else if std::env::var("CUDA_LAUNCH_BLOCKING")
        .is_ok_and(|value| value.trim().parse().is_ok_and(|value: i64| value != 0))
    {
        "CUDA_LAUNCH_BLOCKING is set, so its launch would never return"
    } else {
        return Ok(());
    };
    match settings.residency {
        Residency::Dedicated => Err(Error::new(
            ErrorKind::InvalidSetting,
            format!("`residency` is `Dedicated`, but {obstacle}: use `Leased`"),
        )),
        Residency::Leased(_) => Ok(()),
    }
}

/// A block takes all of an SM's registers, so one fits on each.
pub fn check_sms(settings: &Settings, info: &DeviceInfo) -> Result<()> {
    let Settings {
        lanes,
        grid_blocks,
        spare_sms,
        ..
    } = *settings;
    let (sms, name) = (info.sm_count(), info.name());
    let room = sms.saturating_sub(spare_sms);
    if lanes + grid_blocks <= room {
        return Ok(());
    }
    let message = format!(
        "{lanes} lanes and {grid_blocks} grid blocks cannot be resident at once: {name} has {sms} SMs and \
         `spare_sms` is {spare_sms}, so ask for at most {room} in all"
    );
    Err(Error::new(ErrorKind::TooManyLanes, message))
}

pub fn check_shared_memory(
    module: &Module,
    serve: Function,
    dynamic: usize,
    info: &DeviceInfo,
) -> Result<()> {
    let room = info
        .shared_bytes
        .saturating_sub(module.static_shared_bytes(serve)?);
    if dynamic <= room {
        return module.allow_dynamic_shared(serve, dynamic);
    }
    let message = format!(
        "the program's scratch and shard need {dynamic} bytes of shared memory, and {} has {room} to spare: make them smaller\n{}",
        info.name(),
        module.log()?,
    );
    Err(Error::new(ErrorKind::InvalidProgram, message))
}

pub fn check_spills(module: &Module, serve: Function, settings: &Settings) -> Result<()> {
    if settings.allow_spills || module.local_bytes(serve)? <= TOLERATED_LOCAL_BYTES {
        return Ok(());
    }
    // Only the log tells spilled registers from arrays on the stack.
    let log = module.log()?;
    let spills = log.lines().filter_map(|line| {
        line.split_once(" bytes spill stores")?
            .0
            .rsplit(' ')
            .next()?
            .parse()
            .ok()
    });
    let spilled: usize = spills.max().unwrap_or(0);
    if spilled <= TOLERATED_SPILL_BYTES {
        return Ok(());
    }
    let message = format!(
        "the program needs more than the 128 registers that a thread has, and spills {spilled} bytes where \
         {TOLERATED_SPILL_BYTES} are tolerated: keep fewer values live, or set `allow_spills`\n{log}"
    );
    Err(Error::new(ErrorKind::InvalidProgram, message))
}
