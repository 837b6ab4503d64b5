//! Settings that cannot work are refused by name.

use std::time::Duration;

use warpmail::builtin::Mix;
use warpmail::{ErrorKind, Program, PushRoute, RequestMemory, Residency, Wire};
use warpmail_tests::{builder, deadline};

use crate::support::{mentions, never_ran, on_threads, start, start_mix};

#[test]
fn the_defaults_are_as_documented() {
    let _deadline = deadline();
    let runtime = start(builder());
    let settings = runtime.settings();
    let sizes = (
        settings.lanes(),
        settings.slots(),
        settings.max_message_bytes(),
    );
    assert_eq!(sizes, (1, 256, 65_536));
    assert_eq!(
        settings.residency(),
        Residency::Leased(Duration::from_millis(10))
    );
    assert_eq!(settings.park_after(), Some(Duration::from_secs(1)));
    assert_eq!(runtime.device().is_some(), warpmail_tests::on_gpu());
}

#[test]
fn write_combined_memory_implies_the_fenced_form() {
    let _deadline = deadline();
    let runtime = start(builder().request_memory(RequestMemory::WriteCombined));
    assert_eq!(runtime.settings().wire(), Wire::Fenced);
}

#[test]
fn a_runtime_reports_whether_it_pushes() {
    let _deadline = deadline();
    let pulled = start(builder().request_memory(RequestMemory::WriteBack));
    let why = pulled.push_route().unwrap_err().to_string();
    assert!(why.contains("`request_memory` is WriteBack"), "{why}");
    let runtime = start(builder().request_memory(RequestMemory::DeviceIfPossible));
    let (route, granted) = (runtime.push_route(), runtime.settings().request_memory());
    match route {
        Ok(route) => {
            assert_eq!(granted, RequestMemory::Device);
            assert_eq!(route == PushRoute::Emulated, !warpmail_tests::on_gpu());
        }
        Err(_) => assert!(granted == RequestMemory::WriteBack && warpmail_tests::on_gpu()),
    }
}

#[test]
fn a_setting_out_of_range_is_named_with_its_value() {
    let _deadline = deadline();
    let lease = |millis| builder().residency(Residency::Leased(Duration::from_millis(millis)));
    let cases = [
        (builder().lanes(0), ["lanes", "is 0"]),
        (builder().slots(0), ["slots", "is 0"]),
        (builder().slots(100), ["is 100", "128"]),
        (builder().slots(2048), ["is 2048", "1024"]),
        (builder().max_message_bytes(1 << 21), ["2097152", "1048576"]),
        (lease(0), ["residency", "0ns"]),
        (lease(5000), ["5s", "1s"]),
        (
            builder().grid_blocks(2),
            ["grid_blocks", "no grid operation"],
        ),
    ];
    for (builder, parts) in cases {
        let result = builder.start(Program::builtin());
        mentions(&never_ran(result, ErrorKind::InvalidSetting), &parts);
    }
    let result = builder().lanes(usize::MAX).start(Program::builtin());
    mentions(&never_ran(result, ErrorKind::TooManyLanes), &["lanes"]);
}

#[test]
#[ignore = "needs a GPU"]
fn every_sm_but_the_spare_ones_can_be_a_lane_and_no_more() {
    let _deadline = deadline();
    let most = start(builder()).device().unwrap().sm_count() as usize - 4;
    let small = builder().slots(4).max_message_bytes(64);
    let result = small.clone().lanes(most + 1).start(Program::builtin());
    mentions(
        &never_ran(result, ErrorKind::TooManyLanes),
        &[&most.to_string()],
    );
    let (_runtime, mix) = start_mix(small.lanes(most));
    let owners = Vec::from_iter((0..most).map(|_| mix.take_lane().unwrap()));
    on_threads(4, |n| {
        owners
            .iter()
            .for_each(|own| assert_eq!(own.call(&n).unwrap(), Mix::of(n)));
    });
}

#[test]
#[ignore = "needs a GPU"]
fn a_gpu_that_is_not_there_is_named() {
    let _deadline = deadline();
    let result = builder().device(77).start(Program::builtin());
    mentions(&never_ran(result, ErrorKind::NoDevice), &["77"]);
}
