//! The rings and control pages of all lanes: their shape, and the memory that they get.

use warpmail_device::wire::{BATCH_BYTES, COPIES, Cell, ControlPage, Geometry, Launch};

use crate::error::{Error, ErrorKind, Result};
use crate::memory::{Mapped, PushRoute, PushedMemory};
use crate::settings::{RequestMemory, Role, Settings, Wire};

/// Scouts for all lanes together. Polling is not free: it slows every lane's reads.
const SCOUT_BUDGET: usize = 32;
/// The reads of device memory that a scout makes in the time of one read of host memory.
const PUSHED_TURNS: u32 = 3;

/// The memory that both sides address.
pub struct Regions {
    pub requests: Mapped,
    pub replies: Mapped,
    pub pages: Mapped,
    /// How the host reaches `requests` if they are device memory, or else why they are not.
    pub push_route: Result<PushRoute>,
}

/// Where a backend gets that memory. All of it is zeroed.
pub trait RegionSource {
    fn host(&mut self, len: usize, write_combined: bool) -> Result<Mapped>;
    /// Whether the host can write a line of device memory in one piece.
    fn has_whole_lines(&self) -> bool;
    /// Device memory that has passed the self-test, for `tagged` requests or only for fenced ones.
    fn device(&mut self, len: usize, tagged: bool) -> Result<PushedMemory>;
}

/// The scouts that each lane gets while that many `lanes` are polling.
pub fn scouts_among(lanes: usize) -> u32 {
    (SCOUT_BUDGET / lanes.max(1)).min(COPIES) as u32
}

/// Sets what depends on the wire form and the request memory.
pub fn shape_rings(settings: &Settings, launch: &mut Launch) {
    // A panic's file name travels as a reply, whatever the limit on messages.
    let longest = (launch.sizes.request as usize).max(BATCH_BYTES);
    let geometry = |tagged| Geometry::new(settings.slots, longest, tagged);
    launch.request_geometry = geometry(settings.wire == Wire::Auto);
    launch.reply_geometry = geometry(settings.wire != Wire::Fenced);
    // A server's lanes come and go, so their requests go into every copy, and each lease is told its scouts.
    let scouts = match settings.role {
        Role::Local => scouts_among(launch.lanes as usize),
        _ => scouts_among(1),
    };
    // Reads of one line take turns only on the bus, so scouts can share a copy in device memory.
    (launch.copies, launch.scouts, launch.turns) = match settings.pushes() {
        true => (1, scouts.max(1), PUSHED_TURNS),
        false => (scouts, scouts, 1),
    };
    launch.pushed = settings.pushes().into();
}

fn ring_bytes(launch: &Launch, geometry: Geometry) -> usize {
    let rings = (launch.lanes - u32::from(launch.remote_lanes)) as usize;
    (rings * geometry.cells()).max(1) * size_of::<Cell>()
}

/// Gets device memory for the request rings, and changes `settings` to suit if it can.
fn push(
    settings: &mut Settings,
    launch: &mut Launch,
    source: &mut impl RegionSource,
) -> Result<PushedMemory> {
    let pushed = settings.pushed(source.has_whole_lines());
    shape_rings(&pushed, launch);
    let len = ring_bytes(launch, launch.request_geometry);
    let memory = source
        .device(len, pushed.wire == Wire::Auto)
        .map_err(|error| {
            let (kind, fix) = match error.kind() {
                _ if !PushedMemory::is_refusal(&error) => return error,
                kind @ ErrorKind::OutOfResources => (
                    kind,
                    "Lower `lanes`, `slots` or `max_message_bytes`, or use",
                ),
                _ => (ErrorKind::Unsupported, "Use"),
            };
            let message = format!(
                "requests cannot be pushed into {len} bytes of device memory: {error}. \
             {fix} the default, `RequestMemory::WriteBack`"
            );
            error.recast(kind, message)
        })?;
    *settings = pushed;
    Ok(memory)
}

impl Regions {
    /// Allocates them. It puts what was granted in `settings`, and shapes and addresses in `launch`.
    pub fn new(
        settings: &mut Settings,
        launch: &mut Launch,
        source: &mut impl RegionSource,
    ) -> Result<Self> {
        let pushed = match settings.request_memory {
            RequestMemory::Device => Ok(push(settings, launch, source)?),
            RequestMemory::DeviceIfPossible => match push(settings, launch, source) {
                Err(error) if PushedMemory::is_refusal(&error) => {
                    tracing::info!(%error, "requests stay in host memory");
                    settings.request_memory = RequestMemory::WriteBack;
                    Err(error)
                }
                outcome => Ok(outcome?),
            },
            memory => {
                let message = format!(
                    "`request_memory` is {memory:?}: set it to `RequestMemory::Device` to push requests"
                );
                Err(Error::new(ErrorKind::InvalidSetting, message))
            }
        };
        shape_rings(settings, launch);
        let (requests, push_route) = match pushed {
            Ok(PushedMemory { memory, route }) => (memory, Ok(route)),
            Err(why) => {
                let len = ring_bytes(launch, launch.request_geometry);
                let write_combined = settings.request_memory == RequestMemory::WriteCombined;
                (source.host(len, write_combined)?, Err(why))
            }
        };
        let replies = source.host(ring_bytes(launch, launch.reply_geometry), false)?;
        let pages = source.host(launch.lanes as usize * size_of::<ControlPage>(), false)?;
        (launch.requests, launch.replies, launch.pages) =
            (requests.device(), replies.device(), pages.device());
        Ok(Self {
            requests,
            replies,
            pages,
            push_route,
        })
    }
}
