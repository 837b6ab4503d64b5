//! Buffers, transfers and chains.

use std::ptr;

use futures_lite::future::block_on;
use warpmail::{
    Buffer, BufferError, BufferTicket, Chain, CudaArray, DeviceBuffer, ErrorKind, External,
    MappedBuffer, Pitched, RegisteredBuffer, Result, Runtime, SharedBuffer, View,
    WriteCombinedBuffer,
};

use crate::LONG;
use crate::handlers::{Add, Corner, Flip, Transpose};

pub fn use_all(runtime: &Runtime) -> Result<()> {
    arguments(runtime)?;
    rows(runtime)?;
    if runtime.device().is_some() {
        gpu_only(runtime)?;
        #[cfg(feature = "cust")]
        with_cust(runtime)?;
    }
    Ok(())
}

fn arguments(runtime: &Runtime) -> Result<()> {
    let add = runtime.client::<Add>()?;
    let ones: SharedBuffer<u32> = runtime.upload(&[1; 4])?.share();
    let mut sum: MappedBuffer<u32> = runtime.mapped_buffer(4)?;
    sum[0] = 10;
    assert!(ones.len() == 4 && !ones.is_empty() && sum.device_address().is_some());

    let ((), both) = add.call_with(&(), (ones.clone(), sum))?;
    let ((), both) = add.submit_with(&(), both)?.wait()?;
    let ((), both) = block_on(add.try_submit_with(&(), both)?)?;
    let mut ticket: BufferTicket<_> = add.submit_timeout_with(&(), both, LONG)?;
    let ((), (_, sum)) = ticket
        .try_wait()
        .unwrap_or_else(|| ticket.wait_timeout(LONG))?;
    ticket.cancel();
    assert_eq!(sum[..], [14, 4, 4, 4]);

    let mut fast: WriteCombinedBuffer<u32> = runtime.write_combined_buffer(4)?;
    let (owned, mut seen): (RegisteredBuffer<_>, _) = (runtime.register(vec![0; 4])?, [0]);
    fast.write(0, &[5])?;
    fast.read_slowly(0, &mut seen)?;
    let (doubled, (_, owned)) = runtime.client::<Flip>()?.call_with(&1.5, (fast, owned))?;
    assert!((doubled - 3.0).abs() < 1e-4 && owned[0] == !seen[0]);
    assert_eq!(runtime.unregister(owned).wait()?.1, [!5, 0, 0, 0]);

    let failed: BufferError<_> = Pitched::new(sum, 2, 2, 1).unwrap_err();
    assert_eq!(
        [failed.kind(), failed.error().kind()],
        [ErrorKind::InvalidShape; 2]
    );
    assert!(!failed.may_have_run());
    assert_eq!(failed.into_buffers().map(|sum| sum[0]), Some(14));
    Ok(())
}

fn rows(runtime: &Runtime) -> Result<()> {
    let mut source = Pitched::new(runtime.write_combined_buffer::<u32>(3)?, 2, 1, 3)?;
    source.write_row(0, &[1, 2])?;
    let padded: Pitched<DeviceBuffer<u32>> = runtime.device_buffer_2d(3, 2)?;
    assert!((padded.width(), padded.height()) == (3, 2) && padded.pitch() >= 3);
    let ((), padded) = runtime.fill(padded, 8)?.wait()?;
    let ((), (_, padded)) = runtime.copy_padded(source, padded, 9)?.wait()?;

    let mut host = Pitched::new(runtime.mapped_buffer::<u32>(6)?, 2, 3, 2)?;
    host.rows_mut().for_each(|row| row.fill(7));
    let (transpose, corner) = (runtime.client::<Transpose>()?, runtime.client::<Corner>()?);
    let buffers = (padded, host, runtime.device_buffer::<u32>(4)?);
    let ticket = runtime.chain(buffers, |chain: Chain<'_>, (padded, host, spare)| {
        let last: View<'_, u32> = host.rect(0, host.height() - 1, host.width(), 1);
        chain
            .call(&transpose, &(), (padded, host))
            .fill(spare.slice(0..1), 4)
            .copy_padded(spare.slice(0..1), spare.slice(1..3), 5)
            .copy(spare.slice(1..3), last)
            .call(&corner, &(), (padded.rect(0, 0, 2, 1), last))
    })?;
    let ((), (_, host, _)) = ticket.wait()?;
    assert!(host.rows().eq([[1, 9], [2, 9], [2, 5]]));
    let ((), (_, copy)) = runtime
        .copy(host.into_inner(), runtime.mapped_buffer(6)?)?
        .wait()?;
    assert_eq!(copy[..], [1, 9, 2, 9, 2, 5]);
    Ok(())
}

fn gpu_only(runtime: &Runtime) -> Result<()> {
    let array: CudaArray<u32> = runtime.cuda_array(2, 1)?;
    assert!((array.width(), array.height()) == (2, 1) && !array.as_raw().is_null());
    let _: unsafe fn(*mut std::ffi::c_void) -> External<'static> = External::event;
    // SAFETY: the default stream is always alive.
    let stream = unsafe { External::stream(ptr::null_mut()) };
    let buffers = (runtime.upload(&[3, 4])?, array, runtime.mapped_buffer(2)?);
    let ticket = runtime.chain(buffers, |chain, (from, array, to)| {
        let chain = chain.after(stream).copy(from, array).copy(array, to);
        chain.before(stream, LONG)
    })?;
    assert_eq!(ticket.wait()?.1.2[..], [3, 4]);
    Ok(())
}

#[cfg(feature = "cust")]
fn with_cust(runtime: &Runtime) -> Result<()> {
    use cust::event::{Event, EventFlags};
    use cust::memory::{DeviceBuffer, LockedBuffer};
    use cust::stream::{Stream, StreamFlags};
    use warpmail::{CustBuffer, CustMemory};

    fn adopt<M: CustMemory>(runtime: &Runtime, memory: M) -> Result<CustBuffer<M>> {
        Ok(runtime.adopt(memory)?)
    }
    let _context = cust::quick_init().unwrap();
    let stream = Stream::new(StreamFlags::NON_BLOCKING, None).unwrap();
    let event = Event::new(EventFlags::DEFAULT).unwrap();
    let from = adopt(runtime, DeviceBuffer::from_slice(&[3_u32]).unwrap())?;
    let mut to = adopt(runtime, LockedBuffer::new(&0, 1).unwrap())?;
    to[0] = from.len() as u32;
    let ticket = runtime.chain((from, to), |chain, (from, to)| {
        chain.after(&stream).copy(from, to).before(&event, LONG)
    })?;
    assert_eq!(ticket.wait()?.1.1.into_inner()[..], [3]);
    Ok(())
}
