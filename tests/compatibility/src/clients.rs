//! The builder, the verbs and the runtime's life, with the built-in program.

use std::time::{Duration, Instant};

use futures_lite::future::block_on;
use warpmail::builtin::{Accumulate, Builtin, Echo, Mix, Ping, ShortEcho, Spin};
use warpmail::{
    Backend, Builder, Call, Client, DeviceInfo, ErrorKind, Health, LaneStats, Pause, Program,
    Replies, RequestMemory, Residency, Result, Runtime, Settings, Stats, Submit, Ticket,
    WaitPolicy, Wire,
};

use crate::LONG;

pub fn use_all(backend: Backend) -> Result<()> {
    let runtime = start(backend)?;
    verbs(&runtime)?;
    runtime.params::<Builtin>()?.set(&());

    let stats: Stats = runtime.stats();
    let (total, lanes): (LaneStats, &[LaneStats]) = (stats.total(), stats.lanes());
    assert_eq!(
        total.submitted(),
        total.completed() + total.failed() + total.in_flight()
    );
    assert_eq!((lanes.len(), total.refused(), total.timed_out()), (2, 0, 0));
    assert!(stats.leases() > 0 && stats.events_dropped() == 0);
    let _: (u64, Duration) = (stats.late_leases(), stats.stalled());

    let mix = runtime.client::<Mix>()?;
    let pause: Pause = runtime.pause(LONG)?;
    let (cancelled, overdue) = (mix.submit(&1)?, mix.submit(&2)?);
    cancelled.cancel();
    overdue.cancel_at(Instant::now());
    assert_eq!(runtime.health(), Health::Paused);
    drop(pause);
    assert_eq!(cancelled.wait().unwrap_err().kind(), ErrorKind::Cancelled);
    runtime.shutdown(LONG)?;
    runtime.kill(LONG)?;
    assert_eq!(mix.call(&1).unwrap_err().kind(), ErrorKind::Stopped);
    Ok(())
}

fn start(backend: Backend) -> Result<Runtime> {
    let (leases, policy) = (
        Residency::Leased(LONG / 4000),
        WaitPolicy::SpinThenSleep(Duration::ZERO),
    );
    let builder: Builder = Runtime::builder()
        .backend(backend)
        .device(0)
        .lanes(2)
        .grid_blocks(0)
        .slots(16)
        .max_message_bytes(1024)
        .residency(leases)
        .wire(Wire::Fenced)
        .request_memory(RequestMemory::WriteCombined)
        .wait_policy(policy)
        .park_after(None)
        .stuck_after(LONG)
        .start_timeout(LONG)
        .spare_sms(2)
        .reserve_sms(true)
        .allow_spills(true)
        .host_pool_bytes(1 << 24)
        .device_pool_bytes(1 << 25);
    let runtime = builder.clone().start(Program::builtin().clone())?;

    let got: &Settings = runtime.settings();
    assert_eq!((got.backend(), got.device()), (backend, 0));
    assert_eq!((got.lanes(), got.grid_blocks()), (2, 0));
    assert_eq!((got.slots(), got.max_message_bytes()), (16, 1024));
    assert_eq!((got.residency(), got.wait_policy()), (leases, policy));
    assert_eq!(
        (got.wire(), got.request_memory()),
        (Wire::Fenced, RequestMemory::WriteCombined)
    );
    assert_eq!(
        (got.park_after(), got.stuck_after(), got.start_timeout()),
        (None, LONG, LONG)
    );
    assert_eq!(
        (got.spare_sms(), got.reserve_sms(), got.allow_spills()),
        (2, true, true)
    );
    assert_eq!(
        (got.host_pool_bytes(), got.device_pool_bytes()),
        (1 << 24, 1 << 25)
    );

    assert_eq!(runtime.device().is_some(), backend == Backend::Cuda);
    if let (Some(gpu), Some(rest)) = (runtime.device(), runtime.remaining_sms()) {
        let same = DeviceInfo::query(0)?;
        assert_eq!(
            (gpu.name(), gpu.pci_bus_id()),
            (same.name(), same.pci_bus_id())
        );
        assert!(gpu.driver_version() >= (12, 4) && gpu.compute_capability() >= (7, 5));
        assert!(rest.sm_count() < gpu.sm_count() && gpu.has_watchdog() == same.has_watchdog());
        assert!(!rest.raw_stream().is_null() && !rest.raw_context().is_null());
    }
    Ok(runtime)
}

fn verbs(runtime: &Runtime) -> Result<()> {
    let mix: Client<Mix> = runtime.client()?;
    let call: Call<'_, Mix> = mix.call_async(&7);
    let submit: Submit<'_, Mix> = mix.submit_async(&7);
    let mut ticket: Ticket<Mix> = mix.try_submit(&7)?;
    let replies = [
        mix.clone().call(&7),
        mix.try_call(&7),
        mix.call_timeout(&7, LONG),
        mix.cancel_after(LONG).call(&7),
        block_on(call),
        block_on(block_on(submit)?),
        mix.submit(&7)?.wait(),
        mix.submit_timeout(&7, LONG)?.wait(),
        ticket
            .try_wait()
            .unwrap_or_else(|| ticket.wait_timeout(LONG)),
    ];
    let (stream, mut outcomes): (Replies<Mix, _>, _) = (mix.stream([7_u64; 40]), Vec::new());
    let streamed: Vec<_> = stream.collect();
    mix.call_batch(&[7_u64; 3], &mut outcomes);
    assert_eq!((streamed.len(), outcomes.len()), (40, 3));
    for reply in replies.into_iter().chain(streamed).chain(outcomes) {
        assert_eq!(reply?, Mix::of(7));
    }

    let mut bytes = Vec::new();
    runtime.client::<Echo>()?.call_into(b"echo", &mut bytes)?;
    assert_eq!(runtime.client::<ShortEcho>()?.call(&bytes)?, b"echo");
    assert_eq!(runtime.client::<Ping>()?.call(&[1; 6])?, [1; 6]);

    let total = runtime.client::<Accumulate>()?.take_lane()?;
    assert!(total.lane().is_some() && mix.lane().is_none());
    total.sibling::<Spin>()?.send(&10)?;
    total.try_send(&2)?;
    assert_eq!(total.call(&3)?, 5);
    Ok(())
}
