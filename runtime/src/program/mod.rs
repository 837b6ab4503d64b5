//! Programs: their code for each backend, and what they say about themselves.

mod invalid;
mod layout;
mod manifest;
mod model;
mod operations;
mod packing;
mod ptx;
#[cfg(feature = "safetensors")]
mod safetensors;
mod show;
mod weights;

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

#[cfg(feature = "safetensors")]
pub use self::safetensors::read_tensors;
pub use invalid::{first_invalid, invalid_value};
pub use layout::{Enum, Field, Layout, Variant};
pub use manifest::{Manifest, Signature, Width};
pub use operations::Operations;
pub use packing::WeightSource;
pub use ptx::{Joined, LIMITS, Stack, Target, frames, with_stages};
use warpmail_device::__private::{BUILTIN_PTX, Native, Text};
use warpmail_device::Handlers;
use warpmail_device::builtin::Builtin;
use warpmail_device::nn::Layers;
pub use weights::Weights;

use crate::error::{Error, ErrorKind, Result};

/// The first line of what the build helper writes when it cannot compile for the GPU.
const UNAVAILABLE: &str = "// warpmail: unavailable:";

/// The start of the comment in which a C++ program declares its grid, which must be known before
/// the program can be compiled and asked.
const GRID_BLOCKS: &str = "// warpmail: grid_blocks ";

/// A set of handlers, ready to start on either backend.
///
/// [`Program::builtin`] has the [built-in operations](crate::builtin). For your own, declare them
/// with [`program!`](crate::program!) and load them with [`include_program!`](crate::include_program!).
#[derive(Clone)]
pub struct Program {
    pub(crate) name: Arc<str>,
    pub(crate) ptx: Cow<'static, str>,
    /// What the CPU backend runs.
    pub(crate) native: Option<Native>,
    /// The manifest of the host's declaration. A program that is only PTX gets the device's as it loads.
    pub(crate) declared: Option<Arc<str>>,
    pub(crate) weights: Option<WeightSource>,
    /// What clients know from the programs that earlier processes of its server had.
    pub(crate) earlier: Operations,
}

impl Program {
    /// The [built-in operations](crate::builtin).
    pub fn builtin() -> Self {
        Self::new::<Builtin>(BUILTIN_PTX.into())
    }

    /// The program `P`, with GPU code that was compiled ahead of time, from Rust or CUDA C++. The
    /// CPU backend runs `P`'s Rust handlers instead.
    ///
    /// Start-up checks the names and the layouts of both against each other.
    ///
    /// # Safety
    /// The GPU code can reach all pinned memory in the process. It must be free of undefined
    /// behaviour, and write only its outputs, state, scratch and `Out` buffers.
    pub unsafe fn from_ptx<P: Handlers>(ptx: impl Into<Cow<'static, str>>) -> Self {
        Self::new::<P>(ptx.into())
    }

    /// A program that is only GPU code, with a `name` for errors and logs. Its clients are checked
    /// against what that code says of itself, which takes one more compilation.
    ///
    /// # Safety
    /// As for [`Program::from_ptx`].
    pub unsafe fn from_ptx_alone(name: &str, ptx: impl Into<Cow<'static, str>>) -> Self {
        Self {
            name: name.into(),
            ptx: ptx.into(),
            native: None,
            declared: None,
            weights: None,
            earlier: Operations::default(),
        }
    }

    fn new<P: Handlers>(ptx: Cow<'static, str>) -> Self {
        let native = Native {
            run_thread: P::run::<false>,
            run_block: P::run::<true>,
            init: P::init,
            has_after: P::has_after,
            after: P::after::<false>,
            begin: P::after::<true>,
        };
        Self {
            name: std::any::type_name::<P>().into(),
            ptx,
            native: Some(native),
            declared: Some(Text::collect(P::describe).into()),
            weights: None,
            earlier: Operations::default(),
        }
    }

    /// The same program, to start with `weights`. One that declares weights does not start without them.
    #[must_use]
    pub fn with_weights<L: Layers>(self, weights: &Weights<L>) -> Self {
        let weights = Some(weights.source());
        Self { weights, ..self }
    }

    /// Checks that it has the weights that it declares.
    pub(crate) fn check_weights(&self) -> Result<()> {
        let model = self.manifest()?.model;
        match &self.weights {
            Some(weights) => weights.check(&model),
            None if !model.has_weights() => Ok(()),
            None => Err(weights::invalid(format!(
                "`{}` declares weights, and has none: add them with `Program::with_weights`",
                self.name
            ))),
        }
    }

    /// What the host's declaration says.
    pub(crate) fn manifest(&self) -> Result<Manifest> {
        Manifest::parse(self.declared.as_deref().ok_or_else(|| self.only_ptx())?)
    }

    pub(crate) fn only_ptx(&self) -> Error {
        let message = format!(
            "`{}` is only GPU code here, and the CPU backend runs handlers that are compiled into its own executable: use `Backend::Cuda`",
            self.name
        );
        Error::new(ErrorKind::Unsupported, message)
    }

    /// The size of the grid, if the host's declaration or the GPU's code gives it.
    pub(crate) fn grid_blocks(&self) -> Option<usize> {
        let in_code = || {
            self.ptx
                .split_once(GRID_BLOCKS)?
                .1
                .lines()
                .next()?
                .trim()
                .parse()
                .ok()
        };
        (self.manifest().ok())
            .and_then(|manifest| manifest.grid_blocks)
            .or_else(in_code)
    }

    /// The module that the driver compiles: this program and the serve loop.
    pub(crate) fn module(&self, target: Target) -> Result<Arc<Joined>> {
        let name = &self.name;
        if let Some(advice) = self.ptx.strip_prefix(UNAVAILABLE) {
            let message = format!("`{name}` was built without its GPU code: {}", advice.trim());
            return Err(Error::new(ErrorKind::InvalidProgram, message));
        }
        warpmail_device::__private::learn_log_formats(&self.ptx);
        ptx::join_or_reuse(&self.ptx, target)
    }

    /// The module that the driver would compile from `ptx`, so that tools can assemble it.
    #[doc(hidden)]
    pub fn __splice(ptx: &str, sm: u32, grid: bool) -> Result<String> {
        ptx::join(ptx, Target::for_tools(sm, grid)).map(|joined| joined.text)
    }

    /// The stack that `ptx` gets if it compiles to `cubin`, and the bytes that it spills at least.
    #[doc(hidden)]
    pub fn __stack(ptx: &str, sm: u32, grid: bool, cubin: &[u8]) -> Result<(usize, usize)> {
        let guards = ptx::join(ptx, Target::for_tools(sm, grid))?.guards;
        let stack = guards.stack(frames(cubin));
        Ok((stack.usual_bytes, stack.spilled.0))
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Program").field(&self.name).finish()
    }
}

/// The [`Program`] for a [`program!`](crate::program!) that `build.rs` has compiled with
/// `warpmail_build`. The second argument is the name of its package, or the stem of its file. If two
/// files have one stem, it is the path without `.rs`.
///
/// ```text
/// // build.rs
/// fn main() { warpmail_build::package("handlers") }
///
/// // src/main.rs
/// let runtime = Runtime::builder().start(warpmail::include_program!(handlers::Shop, "handlers"))?;
/// ```
#[macro_export]
macro_rules! include_program {
    ($program:ty, $stem:literal) => {{
        const PTX: &str = include_str!(concat!(env!("OUT_DIR"), "/", $stem, ".rs.ptx"));
        // SAFETY: the build helper gives that name only to what it compiles from this crate's Rust.
        unsafe { $crate::Program::from_ptx::<$program>(PTX) }
    }};
}
