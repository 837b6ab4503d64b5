//! Each kind of buffer as a handler's argument.

use futures_lite::future::block_on;
use warpmail::{
    Buffer, BufferError, BufferTicket, CudaArray, DeviceBuffer, ErrorKind, MappedBuffer, Pitched,
    RegisteredBuffer, SharedBuffer, WriteCombinedBuffer,
};
use warpmail_tests::{LONG, builder, deadline, on_gpu};

use crate::program::{Add, Peek, Peek2d, Raise, RaiseAcross, Six, Sum, SumAcross, Transpose};
use crate::{download, mapped, refused, runtime, start};

#[test]
fn mapped_buffers_are_read_and_written_in_place() {
    let (_deadline, runtime) = (deadline(), runtime());
    let add = runtime.client::<Add>().unwrap();
    for len in [0, 1, 255, 257, 100_001] {
        let numbers: Vec<u32> = (0..len).collect();
        let out = runtime.mapped_buffer(len as usize).unwrap();
        let place = out.as_ptr();
        let buffers = (mapped(&runtime, &numbers), mapped(&runtime, &numbers), out);
        let ((), (a, _, out)) = add.call_with(&(), buffers).unwrap();
        assert!(out.iter().copied().eq((0..len).map(|n| 2 * n)));
        assert_eq!((&a[..], out.as_ptr()), (&numbers[..], place));
    }
}

#[test]
fn handlers_read_and_write_write_combined_memory() {
    let (_deadline, runtime) = (deadline(), runtime());
    let mut buffer = runtime.write_combined_buffer::<u32>(5).unwrap();
    buffer.write(1, &[10, 20, 30]).unwrap();
    let ((), mut buffer) = runtime
        .client::<Raise>()
        .unwrap()
        .call_with(&1, buffer)
        .unwrap();
    let mut out = [0; 5];
    buffer.read_slowly(0, &mut out).unwrap();
    assert_eq!(out, [1, 11, 21, 31, 1]);
    for offset in [1, usize::MAX] {
        assert_eq!(
            buffer.write(offset, &out).unwrap_err().kind(),
            ErrorKind::OutOfRange
        );
        assert_eq!(
            buffer.read_slowly(offset, &mut out).unwrap_err().kind(),
            ErrorKind::OutOfRange
        );
    }

    let mut rows = Pitched::new(buffer, 2, 2, 3).unwrap();
    rows.write_row(1, &[7, 8]).unwrap();
    assert_eq!(
        rows.write_row(0, &[1, 2, 3]).unwrap_err().kind(),
        ErrorKind::OutOfRange
    );
    assert_eq!(download(&runtime, rows, 4).0, [1, 11, 7, 8]);
}

#[test]
fn the_cpu_backend_gives_host_memory_another_device_address() {
    let (_deadline, runtime) = (deadline(), start(builder().backend(warpmail::Backend::Cpu)));
    let buffer = runtime.mapped_buffer::<u32>(1).unwrap();
    assert_ne!(buffer.device_address().unwrap(), buffer.as_ptr() as u64);
}

#[test]
fn a_shared_buffer_is_in_many_requests_at_once() {
    let (_deadline, runtime) = (deadline(), start(builder().lanes(2)));
    // Longer than the upload's staging buffer, and no multiple of it.
    let numbers: Vec<u32> = (0..1_200_001).collect();
    let weights = runtime.upload(&numbers).unwrap().share();
    let peek = runtime.client::<Peek>().unwrap();
    let indices = (0..=1_200_000).step_by(12_000);
    let submit = |index| (index, peek.submit_with(&index, weights.clone()).unwrap());
    for (index, ticket) in indices.map(submit).collect::<Vec<_>>() {
        assert_eq!(u64::from(ticket.wait().unwrap().0), index);
    }
    assert_eq!(download(&runtime, weights, numbers.len()).0, numbers);
}

#[test]
fn registered_memory_is_used_where_it_is_and_comes_back() {
    let (_deadline, runtime) = (deadline(), runtime());
    let raise = runtime.client::<Raise>().unwrap();
    // The short ones share pages.
    let owners = [0, 3, 3, 3, 1 << 20].map(|len| vec![5_u32; len]);
    let registered = owners.map(|owner| (owner.as_ptr(), runtime.register(owner).unwrap()));
    for (place, mut buffer) in registered {
        buffer.iter_mut().for_each(|word| *word += 1);
        let ((), buffer) = raise.call_with(&1, buffer).unwrap();
        let len = buffer.len();
        let (copy, buffer) = download(&runtime, buffer, len);
        let ((), owner) = runtime.unregister(buffer).wait_timeout(LONG).unwrap();
        assert_eq!(
            (owner.as_ptr(), &owner, &copy),
            (place, &vec![7; len], &owner)
        );
        drop(runtime.register(owner).expect("it is no longer pinned"));
    }
}

/// An owner that holds its elements itself, and panics when it is dropped with a 13 in front.
#[derive(Debug)]
struct Inline([u32; 2048]);

impl std::ops::Deref for Inline {
    type Target = [u32];

    fn deref(&self) -> &[u32] {
        &self.0
    }
}

impl std::ops::DerefMut for Inline {
    fn deref_mut(&mut self) -> &mut [u32] {
        &mut self.0
    }
}

impl Drop for Inline {
    fn drop(&mut self) {
        assert_ne!(self.0[0], 13, "as this test intends");
    }
}

#[test]
fn an_owner_can_hold_its_elements_inline_and_panic_when_it_is_dropped() {
    let (_deadline, runtime) = (deadline(), runtime());
    let raise = runtime.client::<Raise>().unwrap();
    let (pause, faulty) = (runtime.pause(LONG), runtime.register(Inline([13; 2048])));
    drop((raise.submit_with(&0, faulty.unwrap()).unwrap(), pause));
    // None of these may be given memory that an earlier one still has pinned.
    let tickets = [1, 2, 3, 4].map(|word| {
        let buffer = runtime.register(Inline([word; 2048])).unwrap();
        (
            word,
            runtime.unregister(raise.call_with(&1, buffer).unwrap().1),
        )
    });
    for (word, mut ticket) in tickets {
        assert_eq!(ticket.wait_timeout(LONG).unwrap().1.0, [word + 1; 2048]);
    }
}

#[test]
fn transfers_outlast_an_owner_that_panics_at_the_end_of_its_chain() {
    let (_deadline, runtime) = (deadline(), runtime());
    let raise = runtime.client::<Raise>().unwrap();
    let (pause, faulty) = (runtime.pause(LONG), runtime.register(Inline([13; 2048])));
    let abandoned = runtime.chain(faulty.unwrap(), |chain, all| chain.call(&raise, &0, all));
    drop((abandoned.unwrap(), pause));
    for round in 1..=3 {
        let mut ticket = runtime
            .chain(mapped(&runtime, &[0]), |chain, all| {
                chain.call(&raise, &round, all)
            })
            .unwrap();
        assert_eq!(ticket.wait_timeout(LONG).unwrap().1[0], round);
    }
}

#[test]
fn a_grid_reads_and_writes_buffers() {
    let (_deadline, runtime) = (deadline(), start(builder().grid_blocks(4)));
    let (raise, sum) = (
        runtime.client::<RaiseAcross>().unwrap(),
        runtime.client::<SumAcross>().unwrap(),
    );
    let ((), device) = raise
        .call_with(&3, runtime.device_buffer(10_001).unwrap())
        .unwrap();
    assert_eq!(sum.call_with(&(), device).unwrap().0, 30_003);
    let ((), host) = raise
        .call_with(&3, runtime.mapped_buffer(10_001).unwrap())
        .unwrap();
    assert_eq!(host[..], [3; 10_001]);
}

#[test]
fn handlers_follow_each_pitch() {
    let (_deadline, runtime) = (deadline(), runtime());
    let from = Pitched::new(mapped(&runtime, &[1, 2, 3, 99, 4, 5, 6]), 3, 2, 4).unwrap();
    let to = Pitched::new(mapped(&runtime, &[77; 12]), 2, 3, 5).unwrap();
    let ((), (_, to)) = runtime
        .client::<Transpose>()
        .unwrap()
        .call_with(&(), (from, to))
        .unwrap();
    assert!(to.rows().eq([[1, 4], [2, 5], [3, 6]]));
    assert_eq!(
        to.into_inner()[..],
        [1, 4, 77, 77, 77, 2, 5, 77, 77, 77, 3, 6]
    );
}

#[test]
fn six_buffers_keep_their_order_and_their_message() {
    let (_deadline, runtime) = (deadline(), runtime());
    let r = &runtime;
    let buffers = (
        mapped(r, &[2]),
        mapped(r, &[3]),
        mapped(r, &[4]),
        mapped(r, &[5]),
        mapped(r, &[6.0]),
        mapped(r, &[0; 6]),
    );
    let ticket = runtime
        .client::<Six>()
        .unwrap()
        .submit_with(&1, buffers)
        .unwrap();
    assert_eq!(block_on(ticket).unwrap().1.5[..], [1, 2, 3, 4, 5, 6]);
}

#[test]
fn an_index_out_of_bounds_fails_the_request_and_returns_the_buffer() {
    let (_deadline, runtime) = (deadline(), runtime());
    let (peek, peek_2d) = (
        runtime.client::<Peek>().unwrap(),
        runtime.client::<Peek2d>().unwrap(),
    );
    let failed = peek
        .call_with(&4, mapped(&runtime, &[1, 2, 3, 4]))
        .unwrap_err();
    assert_eq!(failed.kind(), ErrorKind::Panicked);
    let mut rows = Pitched::new(failed.into_buffers().unwrap(), 1, 2, 2).unwrap();
    for outside in [[1, 0], [0, 2]] {
        let failed = peek_2d.call_with(&outside, rows).unwrap_err();
        assert_eq!(failed.kind(), ErrorKind::Panicked);
        rows = failed.into_buffers().unwrap();
    }
    assert_eq!(peek_2d.call_with(&[0, 1], rows).unwrap().0, 3);
}

#[test]
fn a_refused_request_returns_its_buffer() {
    let (_deadline, other, runtime) = (deadline(), runtime(), start(builder().slots(1)));
    let sum = runtime.client::<Sum>().unwrap();
    let foreign = refused(
        sum.call_with(&(), mapped(&other, &[1])),
        ErrorKind::WrongRuntime,
        "another runtime",
    );
    assert_eq!(
        other
            .client::<Sum>()
            .unwrap()
            .call_with(&(), foreign)
            .unwrap()
            .0,
        1
    );

    let holder = sum.submit_with(&(), mapped(&runtime, &[1])).unwrap();
    let buffer = refused(
        sum.try_submit_with(&(), mapped(&runtime, &[2])),
        ErrorKind::Full,
        "slot",
    );
    let buffer = refused(
        sum.submit_timeout_with(&(), buffer, LONG / 2000),
        ErrorKind::Timeout,
        "not sent",
    );
    holder.wait().unwrap();
    runtime.shutdown(LONG).unwrap();
    assert_eq!(
        refused(sum.call_with(&(), buffer), ErrorKind::Stopped, "stopped")[..],
        [2]
    );
}

#[test]
fn arrays_need_a_gpu_and_say_so() {
    let (_deadline, runtime) = (deadline(), runtime());
    let kind = runtime
        .cuda_array::<u8>(4, 4)
        .err()
        .map(|error| error.kind());
    assert_eq!(kind, (!on_gpu()).then_some(ErrorKind::Unsupported));
}

#[test]
fn buffers_and_their_tickets_cross_threads() {
    fn check<T: Send + Sync + Unpin + 'static>() {}
    check::<(
        MappedBuffer<u8>,
        WriteCombinedBuffer<u8>,
        DeviceBuffer<u8>,
        SharedBuffer<u8>,
    )>();
    check::<(
        Pitched<DeviceBuffer<u8>>,
        RegisteredBuffer<Vec<u8>>,
        CudaArray<u8>,
    )>();
    check::<(
        BufferTicket<MappedBuffer<u8>, [u8]>,
        BufferError<MappedBuffer<u8>>,
    )>();

    let (_deadline, runtime) = (deadline(), runtime());
    let ticket = runtime
        .client::<Sum>()
        .unwrap()
        .submit_with(&(), mapped(&runtime, &[4, 5]))
        .unwrap();
    assert_eq!(
        std::thread::spawn(|| ticket.wait().unwrap().0)
            .join()
            .unwrap(),
        9
    );
}
