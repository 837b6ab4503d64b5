//! `info`: what this machine supports. The banner says what will hurt latency.

use anyhow::Result;
use warpmail::{Program, Settings, Wire};
use warpmail_examples::{Harness, Report, STOP_LIMIT};

pub fn run(harness: &Harness, report: &mut Report) -> Result<()> {
    let machine = harness.machine();
    let mut facts = vec![("clock", format!("{:?} a reading", machine.clock_cost))];
    if let Some(gpu) = harness.device() {
        let ((major, minor), sms) = (gpu.compute_capability(), gpu.sm_count());
        let place = match machine.near_cores.len() {
            0 => "its NUMA node is not shown by this system".to_owned(),
            near => format!("{near} cores share its NUMA node"),
        };
        let residency = if gpu.has_watchdog() {
            "leases only, because of the display watchdog"
        } else {
            "leases or a dedicated kernel"
        };
        facts.push(("compute", format!("capability {major}.{minor}, {sms} SMs")));
        facts.push(("bus", format!("{}; {place}", gpu.pci_bus_id())));
        facts.push(("residency", residency.to_owned()));
    }
    let pushing = match harness.push_route() {
        Ok(route) => format!("through {route}"),
        Err(why) => why.to_owned(),
    };
    facts.push(("pushing", pushing));
    for (key, text) in facts {
        harness.announce(report, key, &text)?;
    }
    announce_settings(harness, report)
}

/// Starts a runtime, and adds the settings that it was granted to the banner.
pub fn announce_settings(harness: &Harness, report: &mut Report) -> Result<()> {
    let runtime = harness.builder().start(Program::builtin())?;
    harness.announce(report, "settings", &describe(runtime.settings()))?;
    Ok(runtime.shutdown(STOP_LIMIT)?)
}

fn describe(settings: &Settings) -> String {
    let wire = match settings.wire() {
        Wire::Fenced => "fenced messages",
        Wire::FencedRequests => "fenced requests",
        _ => "tagged cells",
    };
    format!(
        "{} x {} slots, {wire}, {:?} requests, {:?}, {:?}",
        settings.lanes(),
        settings.slots(),
        settings.request_memory(),
        settings.residency(),
        settings.wait_policy(),
    )
}
