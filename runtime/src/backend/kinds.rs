//! How a program takes each operation that a client may have.

use std::sync::Arc;

use warpmail_device::wire::{BATCH_BYTES, NO_OPERATION, RequestHead};

use crate::lane::RequestKind;
use crate::program::{Manifest, Operations, Signature, Width};

/// One for each of `operations`, if messages have at most `max_message_bytes`.
pub fn kinds(
    operations: &Operations,
    manifest: &Manifest,
    max_message_bytes: usize,
) -> Arc<[RequestKind]> {
    let kind = |known| {
        let mut operations = (0..NO_OPERATION).zip(&manifest.operations);
        let found = operations.find(|(_, signature)| signature.serves_clients_of(known));
        let (op, signature) = found.unwrap_or((NO_OPERATION, known));
        // A grid joins requests by their number, within limits that suit only its own operations.
        let room = found.map_or(0, |_| max_message_bytes);
        let flags = flags_of(signature, room);
        RequestKind { op, flags }
    };
    operations.all().iter().map(kind).collect()
}

fn flags_of(signature: &Signature, batch_room: usize) -> u32 {
    let (wide, buffers) = (signature.width != Width::Thread, &signature.buffers);
    let sizes = [&signature.input, &signature.output].map(|message| message.size());
    let small = (sizes.iter()).all(|size| size.is_some_and(|bytes| bytes <= BATCH_BYTES));
    let alone = wide || signature.stateful || !buffers.is_empty();
    let batched = signature.batch_within(batch_room).is_some();
    let flags = [
        (RequestHead::BLOCK, wide),
        (RequestHead::BATCH, small && !alone || batched),
        (RequestHead::ZERO_COPY, signature.zero_copy),
        (RequestHead::READS, !buffers.is_empty()),
        (
            RequestHead::WRITES,
            buffers.iter().any(|buffer| buffer.is_written()),
        ),
    ];
    let set = flags.into_iter().filter(|(_, set)| *set);
    set.fold(0, |all, (flag, _)| all | flag)
}
