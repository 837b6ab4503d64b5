//! What a server allows in the requests of its clients.

use warpmail_device::wire::{BufferArg, BufferRules, MAX_BUFFERS, RequestHead, Rule, Sizes};

use super::Code;
use crate::error::{Error, ErrorKind, Result};
use crate::lane::RequestKind;
use crate::program::{Signature, Width};

/// The most operations that a server's programs can have had, which keeps their table under 1 MiB.
const MOST_OPERATIONS: usize = 20_000;

/// The buffers of `signature`, unless they are beyond what a rule can say.
pub fn buffer_rules(signature: &Signature) -> Option<BufferRules> {
    let mut rules = BufferRules::default();
    for (index, buffer) in signature.buffers.iter().enumerate() {
        let (size, rows) = buffer.elements()?;
        let size = u32::try_from(size)
            .ok()
            .filter(|size| *size < BufferRules::ROWS)?;
        *rules.elements.get_mut(index)? = size | (u32::from(rows) * BufferRules::ROWS);
        rules.count += 1;
    }
    Some(rules)
}

/// The rule that makes a request for `signature` one of that `kind`.
pub fn rule(signature: &Signature, kind: RequestKind, sizes: &Sizes) -> Rule {
    let (limit, input) = (sizes.reply as usize, signature.input.size());
    let largest = input.max(signature.output.size()).unwrap_or(0);
    if largest > limit || buffer_rules(signature).is_none() {
        return Rule::NEVER;
    }
    let buffers = signature.buffers.len() * size_of::<BufferArg>();
    Rule {
        op: kind.op.into(),
        // A client could change an input while the handler read it in the ring.
        flags: kind.flags & !RequestHead::ZERO_COPY,
        least: (buffers + input.unwrap_or(0)) as u32,
        most: ((buffers + input.unwrap_or(limit)) as u32).min(sizes.request - sizes.params),
    }
}

/// The words of the [`RuleTable`](warpmail_device::wire::RuleTable) for the remote lanes of `code`, if
/// it has any. Its count goes into the launch.
pub fn rule_table(code: &mut Code) -> Result<Option<Vec<u32>>> {
    let (known, launch) = (code.operations.all(), &mut code.launch);
    if launch.remote_lanes == 0 {
        return Ok(None);
    }
    if known.len() > MOST_OPERATIONS {
        let message = format!(
            "the server's programs have had {} operations in all, and the limit is {MOST_OPERATIONS}: start a new server",
            known.len()
        );
        return Err(Error::new(ErrorKind::InvalidProgram, message));
    }
    launch.rule_count = known.len() as u16;
    let rules = (known.iter().zip(&*code.kinds)).map(|(signature, kind)| match signature.width {
        Width::Grid => Rule::NEVER,
        _ => rule(signature, *kind, &launch.sizes),
    });
    let rules = rules.chain([Rule::NEVER]);
    let mut words =
        Vec::from_iter(rules.flat_map(|rule| [rule.op, rule.flags, rule.least, rule.most]));
    for op in 0..=known.len() {
        let buffers = code.manifest.operations.get(op).and_then(buffer_rules);
        let BufferRules { count, elements } = buffers.unwrap_or_default();
        words.push(count);
        words.extend::<[u32; MAX_BUFFERS]>(elements);
    }
    Ok(Some(words))
}
