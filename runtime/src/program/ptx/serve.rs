//! The serve loop's PTX, made ready for one target.

use warpmail_device::__private::SERVE_PTX;

use super::module::{Item, Module};
use super::target::Target;
use super::token::{Token, tokenize};
use crate::error::{Error, ErrorKind, Result};

/// The dynamic shared memory of a block, which opens with the serve loop's part.
pub const SHARED: &str = "warpmail_shared";
/// Before the names of its private functions, since a Rust program has some of the same.
const PRIVATE: &str = "warpmail_serve";

/// Fails unless an edit applied. The serve loop's PTX is generated, and could drift from the edits.
pub fn applied(count: usize, what: &str) -> Result<()> {
    if count > 0 {
        return Ok(());
    }
    let message = format!("warpmail's own PTX has no `{what}`: regenerate it with `cargo ptx`");
    Err(Error::new(ErrorKind::InvalidProgram, message))
}

/// The serve loop, without its header and its imports.
pub fn serve_loop(target: Target) -> Result<Module<'static>> {
    specialise(Module::parse(SERVE_PTX)?, target)
}

pub fn specialise(mut serve: Module<'_>, target: Target) -> Result<Module<'_>> {
    serve.0.retain(|item| match item {
        Item::Directive(line) => line.0.last().is_some_and(|last| last.is(";")),
        Item::Function(function) => function.is_defined(),
    });
    let private = serve.definitions().filter(|f| !f.is(".visible"));
    let private: Vec<_> = private.map(|f| f.name().to_owned()).collect();
    for name in private {
        serve.rename(&name, &format!("{PRIVATE}{name}"));
    }
    serve.functions_mut().for_each(|f| f.remove(".noreturn"));

    // One block fills an SM's registers at 128 for each thread.
    let bounds = tokenize(" .maxntid 256, 2, 1 .minnctapersm 1")?;
    let bounds = bounds.into_iter().map(|token| Token { line: 0, ..token });
    let kernel = serve.functions_mut().find(|f| f.name() == "warpmail_serve");
    let bounded = kernel.map(|kernel| kernel.head.extend(bounds));
    applied(bounded.into_iter().count(), "warpmail_serve")?;

    // The device crate's `platform` writes these in place of what depends on the target.
    let cluster = target.cluster && target.is_hopper();
    for (register, value) in [
        ("%warpmail_has_grid", target.grid.into()),
        ("%warpmail_has_cluster", cluster.into()),
        ("%warpmail_has_remote_lanes", target.remote.into()),
        ("%warpmail_cache_bytes", target.cache_bytes),
    ] {
        applied(serve.rename(register, &value.to_string()), register)?;
    }
    for (placeholder, on_hopper, before) in [
        // One-way fences spare an acquire the wait for earlier writes, and a release the loss of L1.
        ("warpmail.acquire", "fence.acquire.sys", "fence.acq_rel.sys"),
        ("warpmail.release", "fence.release.sys", "fence.acq_rel.sys"),
        // Without clusters these never run, and need only take the same operands.
        ("warpmail.map", "mapa.u64", "shl.b64"),
        ("warpmail.arrive", "barrier.cluster.arrive", "membar.cta"),
        ("warpmail.wait", "barrier.cluster.wait", "membar.cta"),
    ] {
        let opcode = if target.is_hopper() {
            on_hopper
        } else {
            before
        };
        let found = serve.statements_mut().filter(|s| s.is_a(placeholder));
        let replaced = found.map(|statement| statement.set_opcode(opcode));
        applied(replaced.count(), placeholder)?;
    }
    Ok(serve)
}
