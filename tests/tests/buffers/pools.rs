//! Making and dropping buffers.

use warpmail::{ErrorKind, Residency};
use warpmail_tests::{LONG, builder, deadline, rng};

use crate::program::Sum;
use crate::{download, runtime, start};

const MIB: usize = 1 << 20;

#[test]
fn memory_is_zero_even_when_it_is_reused() {
    let _deadline = deadline();
    let runtime = start(builder().host_pool_bytes(MIB).device_pool_bytes(4096));
    for _ in 0..3 {
        let host = runtime.mapped_buffer::<u8>(4096).unwrap();
        let (combined, a) = download(
            &runtime,
            runtime.write_combined_buffer::<u8>(4096).unwrap(),
            4096,
        );
        let (device, b) = download(&runtime, runtime.device_buffer::<u8>(4096).unwrap(), 4096);
        assert!(
            [&host[..], &combined, &device]
                .iter()
                .all(|bytes| *bytes == [0; 4096])
        );
        let dirty = runtime.chain((host, a, b), |chain, (host, a, b)| {
            chain.fill(host, 1).fill(a, 2).fill(b, 3)
        });
        dirty.unwrap().wait().unwrap();
    }
}

#[test]
fn an_upload_can_be_larger_than_the_host_pool() {
    let (_deadline, runtime) = (deadline(), start(builder().host_pool_bytes(MIB)));
    let words: Vec<u32> = (0..MIB as u32).collect();
    let (sum, buffer) = (
        runtime.client::<Sum>().unwrap(),
        runtime.upload(&words).unwrap(),
    );
    let expected = words.iter().copied().map(u64::from).sum::<u64>();
    assert_eq!(sum.call_with(&(), buffer).unwrap().0, expected);
}

#[test]
fn a_full_pool_names_its_setting_and_recovers() {
    let _deadline = deadline();
    let runtime = start(
        builder()
            .host_pool_bytes(4 * MIB)
            .device_pool_bytes(8 * MIB),
    );
    let held = (
        runtime.mapped_buffer::<u8>(3 * MIB).unwrap(),
        runtime.device_buffer::<u8>(8 * MIB).unwrap(),
    );
    for (error, words) in [
        (
            runtime.write_combined_buffer::<u8>(2 * MIB).unwrap_err(),
            "`host_pool_bytes` is 4194304",
        ),
        (
            runtime.device_buffer::<u8>(1).unwrap_err(),
            "`device_pool_bytes` is 8388608",
        ),
    ] {
        assert_eq!(error.kind(), ErrorKind::PoolFull);
        assert!(error.to_string().contains(words), "{error}");
    }
    drop(held);
    // The whole limit is there again, for any kind and in any pieces.
    runtime.write_combined_buffer::<u8>(4 * MIB).unwrap();
    runtime.mapped_buffer::<u8>(4 * MIB).unwrap();
    let pieces: Vec<_> = (0..8)
        .map(|_| runtime.device_buffer::<u8>(MIB).unwrap())
        .collect();
    drop(pieces);
    runtime.device_buffer::<u8>(8 * MIB).unwrap();
}

#[test]
fn a_size_that_overflows_is_an_error() {
    let (_deadline, runtime) = (deadline(), runtime());
    for error in [
        runtime.mapped_buffer::<u32>(usize::MAX).unwrap_err(),
        runtime.write_combined_buffer::<u8>(usize::MAX).unwrap_err(),
        runtime.device_buffer::<u64>(1 << 61).unwrap_err(),
        runtime
            .device_buffer_2d::<u8>(1 << 32, 1 << 32)
            .unwrap_err(),
        runtime.device_buffer_2d::<u8>(usize::MAX, 1).unwrap_err(),
    ] {
        assert_eq!(error.kind(), ErrorKind::TooLarge, "{error}");
    }
    let huge = runtime.mapped_buffer::<u8>(isize::MAX as usize);
    assert_eq!(huge.unwrap_err().kind(), ErrorKind::PoolFull);
}

#[test]
fn live_buffers_never_share_memory() {
    let (_deadline, runtime, mut rng) = (deadline(), runtime(), rng());
    let mut live = Vec::new();
    for mark in 0..2000_u32 {
        let scale = 1 << rng.u32(..17);
        let mut buffer = runtime.mapped_buffer(rng.usize(..scale)).unwrap();
        buffer.fill(mark);
        live.push((mark, buffer));
        if live.len() > 50 {
            let (mark, buffer) = live.swap_remove(rng.usize(..live.len()));
            assert!(buffer.iter().all(|word| *word == mark));
        }
    }
}

/// A dedicated kernel never leaves, so anything that waited for it would hang here.
#[test]
fn nothing_waits_for_a_kernel_that_never_leaves() {
    if !warpmail_tests::in_child() {
        return warpmail_tests::Rerun::this_test().passes();
    }
    let _deadline = deadline();
    let runtime = start(builder().residency(Residency::Dedicated).park_after(None));
    let sum = runtime.client::<Sum>().unwrap();
    for len in (1..6).map(|round| round * MIB) {
        drop((
            runtime.write_combined_buffer::<u32>(len).unwrap(),
            runtime.register(vec![0_u8; len]).unwrap(),
        ));
        drop(runtime.cuda_array::<u8>(len / 1024, 8));
        let fill = |value| {
            runtime
                .fill(runtime.device_buffer(len).unwrap(), value)
                .unwrap()
        };
        for (value, ticket) in [1, 2, 3, 4, 5].map(|value| (value, fill(value))) {
            let (host, device) = download(&runtime, ticket.wait().unwrap().1, len);
            assert_eq!(
                (sum.call_with(&(), device).unwrap().0, host[len - 1]),
                (u64::from(value) * len as u64, value)
            );
        }
    }
    let ticket = runtime.unregister(runtime.register(vec![9_u8]).unwrap());
    assert_eq!(runtime.stats().leases(), 1);
    runtime.shutdown(LONG).unwrap();
    assert_eq!(ticket.wait().unwrap().1, [9]);
}

#[test]
fn threads_that_grow_a_small_pool_together_all_get_room() {
    let _deadline = deadline();
    for _ in 0..20 {
        let runtime = start(builder().host_pool_bytes(MIB));
        let line = std::sync::Barrier::new(16);
        std::thread::scope(|scope| {
            for _ in 0..16 {
                scope.spawn(|| {
                    line.wait();
                    assert_eq!(runtime.mapped_buffer::<u8>(256).unwrap().len(), 256);
                });
            }
        });
    }
}
