//! Replacing a runtime's program or its weights while it serves.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

use crossbeam::channel::{RecvTimeoutError, bounded};
use warpmail_device::nn::Layers;

use super::Runtime;
use crate::backend::{self, Before, Code, Device, Uploaded};
use crate::buffer::Placed;
use crate::error::{Error, ErrorKind, Result};
use crate::memory::discard;
use crate::program::{Manifest, Program, WeightSource, Weights};
use crate::sync::{Allowance, poll_for, spawn};

/// The right to replace the program.
pub(crate) struct Turn<'a>(&'a AtomicBool);

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.0.store(false, Release);
    }
}

fn timed_out(what: &str, Allowance { timeout, .. }: Allowance) -> Error {
    let message =
        format!("{what} within {timeout:?}, so the program was not replaced: allow more time");
    Error::new(ErrorKind::Timeout, message)
}

impl Runtime {
    /// Compiles `program` while the running one serves, and then switches to it between two requests.
    ///
    /// Each request runs wholly under one program: the old one if it was accepted before the switch,
    /// and the new one if it is sent after this returns. States, parameters, shards and streams are kept,
    /// and so are the weights unless the program [brings its own](Program::with_weights).
    /// Clients carry on if their operation has kept its name and its types, and has not moved to or
    /// from the grid. The requests of any others fail as [`ErrorKind::UnknownOperation`], and never run.
    ///
    /// ```
    /// use std::time::Duration;
    /// use warpmail::{Backend, Program, Runtime, builtin::Accumulate};
    ///
    /// let runtime = Runtime::builder().backend(Backend::Cpu).start(Program::builtin())?;
    /// let total = runtime.client::<Accumulate>()?;
    /// total.call(&2)?;
    /// runtime.replace(Program::builtin(), Duration::from_secs(30))?;
    /// assert_eq!(total.call(&3)?, 5);
    /// runtime.replace_and_reset(Program::builtin(), Duration::from_secs(30))?;
    /// assert_eq!(total.call(&3)?, 3);
    /// # Ok::<(), warpmail::Error>(())
    /// ```
    ///
    /// # Errors
    /// After any error the old program serves on, and nothing has changed. They are those of
    /// [`Builder::start`](crate::Builder::start) for a program that is faulty or does not fit;
    /// [`ErrorKind::LayoutMismatch`] if its state, parameters or shard have another layout;
    /// [`ErrorKind::InvalidSetting`] if it declares another `grid_blocks` and the builder set none; and
    /// [`ErrorKind::Timeout`] after `timeout`, which must allow for compiling and for the longest handler.
    pub fn replace(&self, program: Program, timeout: Duration) -> Result<()> {
        self.replace_with(program, false, timeout)
    }

    /// The same as [`Runtime::replace`], but the new program gets states, parameters, shards and streams as it
    /// would at a start, whatever their layouts.
    ///
    /// # Errors
    /// As for [`Runtime::replace`].
    pub fn replace_and_reset(&self, program: Program, timeout: Duration) -> Result<()> {
        self.replace_with(program, true, timeout)
    }

    /// Uploads `weights` while the old ones serve, and then switches to them between two requests.
    ///
    /// Each request sees one whole set: the old one if it was accepted before the switch, and the new one
    /// if it is sent after this returns. Streams keep their states. Both sets are in the pool of
    /// [device buffers](crate::Builder::device_pool_bytes) for a while.
    ///
    /// # Errors
    /// After any error the old weights serve on. [`ErrorKind::LayoutMismatch`] if they are another
    /// model's; those of [`Runtime::upload`]; and [`ErrorKind::Timeout`] if `timeout` passes during the
    /// upload, or while requests from before the last replacement are unanswered.
    pub fn replace_weights<L: Layers>(
        &self,
        weights: &Weights<L>,
        timeout: Duration,
    ) -> Result<()> {
        self.replace_weights_from(&weights.source(), timeout)
    }

    pub(crate) fn replace_weights_from(
        &self,
        weights: &WeightSource,
        timeout: Duration,
    ) -> Result<()> {
        if let Some(server) = &self.server {
            return server.replace_weights(weights, timeout);
        }
        self.switch_weights(weights, Allowance::of(timeout))?;
        tracing::info!("the weights are replaced");
        Ok(())
    }

    pub(crate) fn switch_weights(
        &self,
        weights: &WeightSource,
        allowance: Allowance,
    ) -> Result<()> {
        self.mailbox.process.check()?;
        let (_turn, current) = self.await_turn(allowance)?;
        let next = (self.upload_weights(weights, &current.manifest, allowance))
            .map(|new| current.next_with(new));
        let switched = next.and_then(|next| self.switch_to(next, false));
        // After a stop this can be the last handle.
        if self.mailbox.stopping() {
            (self.mailbox.loaded.device).discard_aside(current, Duration::ZERO);
        }
        switched
    }

    fn upload_weights(
        &self,
        weights: &WeightSource,
        manifest: &Manifest,
        allowance: Allowance,
    ) -> Result<Uploaded> {
        let buffer = self.upload_within(&weights.pack(&manifest.model)?, allowance.left())?;
        Ok((buffer.span().argument(false).address, Arc::new(buffer)))
    }

    pub(crate) fn replace_with(
        &self,
        program: Program,
        reset: bool,
        timeout: Duration,
    ) -> Result<()> {
        if let Some(server) = &self.server {
            return server.replace(program, reset, timeout);
        }
        let (allowance, name) = (Allowance::of(timeout), program.name.clone());
        self.mailbox.process.check()?;
        let program = self.declared(program, allowance)?;
        self.check_grid(&program)?;
        let (_turn, current) = self.await_turn(allowance)?;
        let weights = match &program.weights {
            Some(weights) => Some(self.upload_weights(weights, &program.manifest()?, allowance)?),
            None if program.manifest()?.model == current.manifest.model => current.weights(),
            None => program.check_weights().map(|()| None)?,
        };
        let mut code = self.load_next(program, current, reset, allowance)?;
        if let Some(weights) = weights {
            code.set_weights(weights);
        }
        self.switch_to(code, reset)?;
        tracing::info!(program = &*name, reset, "the program is replaced");
        Ok(())
    }

    fn switch_to(&self, code: Code, reset: bool) -> Result<()> {
        self.mailbox.switch_to(code, reset).map_err(|code| {
            (self.mailbox.loaded.device).discard_aside(code, Duration::ZERO);
            self.mailbox.closed_error()
        })
    }

    pub(crate) fn await_turn(&self, allowance: Allowance) -> Result<(Turn<'_>, Arc<Code>)> {
        let what = "the last replacement, which waits for the requests before it, did not end";
        poll_for(allowance.deadline, || self.try_turn().transpose())
            .ok_or_else(|| timed_out(what, allowance))?
    }

    /// The grid keeps its size, which only the builder can impose on a program that declares another.
    fn check_grid(&self, program: &Program) -> Result<()> {
        let (settings, name) = (self.settings(), &program.name);
        match program.grid_blocks() {
            Some(blocks) if blocks != settings.grid_blocks && !settings.grid_chosen => {
                let message = format!(
                    "`{name}` declares `grid_blocks` as {blocks}, and the runtime's grid has {} blocks: start a new runtime for it",
                    settings.grid_blocks
                );
                Err(Error::new(ErrorKind::InvalidSetting, message))
            }
            _ => Ok(()),
        }
    }

    /// The turn and the current program, if that is the only one in use.
    fn try_turn(&self) -> Result<Option<(Turn<'_>, Arc<Code>)>> {
        let (mailbox, codes) = (&self.mailbox, self.mailbox.programs.codes.lock());
        let codes = codes.as_ref().filter(|_| !mailbox.lanes[0].closed());
        let codes = codes.ok_or_else(|| mailbox.closed_error())?;
        let free = codes.previous.is_none() && !self.replacing.swap(true, Acquire);
        Ok(free.then(|| (Turn(&self.replacing), codes.current.clone())))
    }

    fn declared(&self, program: Program, allowance: Allowance) -> Result<Program> {
        if program.declared.is_some() {
            return Ok(program);
        }
        let settings = self.settings().clone();
        self.load_aside((), allowance, move |_, ()| {
            backend::declared(&settings, program, allowance.deadline)
        })
    }

    fn load_next(
        &self,
        program: Program,
        current: Arc<Code>,
        reset: bool,
        allowance: Allowance,
    ) -> Result<Code> {
        let settings = self.settings().clone();
        self.load_aside(current, allowance, move |device, code| {
            let before = Before { code, reset };
            // The host's declaration shows a mismatch without the wait for the compiler.
            before.check(&program.manifest()?)?;
            backend::load_next(&settings, device, &program, before, allowance.deadline)
        })
    }

    /// Runs `load` on another thread, since the driver can hold that for too long. It borrows `kept`,
    /// which may be the last handle to something of the device's.
    fn load_aside<K: Send + 'static, T: Send + 'static>(
        &self,
        kept: K,
        allowance: Allowance,
        load: impl FnOnce(&Device, &K) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        // The channel holds nothing, so either the caller gets the result or the loader frees it.
        let ((loaded, ready), device) = (bounded(0), self.mailbox.loaded.device.clone());
        spawn("loader", move || {
            let unwanted = (loaded.send(load(&device, &kept)), kept);
            match device {
                Device::Cpu => drop(unwanted),
                Device::Gpu(gpu) => discard((unwanted, gpu)),
            }
        })?;
        match ready.recv_timeout(allowance.left()) {
            Ok(result) => result,
            Err(RecvTimeoutError::Timeout) => Err(timed_out(
                "the new program was not compiled and loaded",
                allowance,
            )),
            Err(RecvTimeoutError::Disconnected) => Err(Error::new(
                ErrorKind::InvalidProgram,
                "loading the program panicked",
            )),
        }
    }
}
