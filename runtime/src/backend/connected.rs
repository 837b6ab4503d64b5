//! What a server's client has in place of a backend: rings that another process serves.

use std::sync::Arc;

use super::plan::plan;
use super::regions::{Regions, shape_rings};
use super::{Before, Code, Device, Loaded};
use crate::error::{Error, Result};
use crate::lane::RequestKind;
use crate::memory::Mapped;
use crate::program::{Manifest, Operations};
use crate::settings::Settings;

/// The server's program as its clients see it: with no code, and with places for operations' numbers.
pub fn code(
    settings: &Settings,
    manifest: Manifest,
    earlier: &Operations,
    before: Option<&Code>,
) -> Result<Code> {
    let before = before.map(|code| Before { code, reset: true });
    let mut code = plan(settings, manifest, earlier, before)?;
    shape_rings(settings, &mut code.launch);
    let by_place = |(op, kind): (u16, &RequestKind)| RequestKind { op, ..*kind };
    code.kinds = Arc::from_iter((0..).zip(&*code.kinds).map(by_place));
    Ok(code)
}

/// A client's request rings, reply rings and control pages.
pub fn loaded([requests, replies, pages]: [Mapped; 3]) -> Loaded {
    let push_route = Err(Error::not_for_clients(
        "pushed requests",
        "they stay in host memory",
    ));
    Loaded {
        regions: Regions {
            requests,
            replies,
            pages,
            push_route,
        },
        device: Device::Cpu,
    }
}
