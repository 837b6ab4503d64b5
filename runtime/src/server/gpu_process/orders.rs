//! Starting the runtime, and doing what the supervisor says.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use super::clients::{Client, Clients};
use super::log::forward_logs;
use super::relay::Relay;
use super::watch::{Watch, fail};
use crate::backend::{self, Code};
use crate::driver::Context;
use crate::error::{Error, ErrorKind, Result};
use crate::lease::Pause;
use crate::mailbox::Mailbox;
use crate::memory::Mapped;
use crate::runtime::Runtime;
use crate::server::protocol::files::SharedFile;
use crate::server::protocol::messages::{Order, Report, Start, Terms, operations};
use crate::server::protocol::socket::Socket;
use crate::server::protocol::{life, rings};
use crate::sync::{Allowance, Notify, deadline, poll_until, spawn};

/// What all threads of the process share. It is never dropped: the process ends with its kernel resident.
struct Process {
    socket: Arc<Socket>,
    runtime: Runtime,
    clients: Arc<Clients>,
    relay: Relay,
    watch: Notify,
}

/// Returns when the supervisor has gone.
pub fn obey(socket: &Arc<Socket>) -> Result<()> {
    let Ok((Order::Start(start), files)) = socket.receive_by(None) else {
        return Ok(());
    };
    life::hold(files.first().ok_or_else(rings::missing_files)?)?;
    let process = Process::start(socket, *start, files.get(1))?;
    // This thread only reads, so that a wake-up never waits behind a slow order.
    let (queue, orders) = crossbeam::channel::unbounded();
    spawn("orders", move || {
        let mut detaching = BTreeMap::new();
        for (order, files) in orders {
            if let Err(error) = process.carry_out(order, files, &mut detaching) {
                fail(&process.socket, error, None);
            }
            process.wake();
        }
    })?;
    while let Ok(message) = socket.receive_by(None) {
        process.wake();
        if !matches!(message, (Order::Wake, _)) {
            _ = queue.send(message);
        }
    }
    Ok(())
}

fn current_code(mailbox: &Mailbox) -> Result<Arc<Code>> {
    let codes = mailbox.programs.codes.lock();
    (codes.as_ref().map(|codes| codes.current.clone())).ok_or_else(|| mailbox.closed_error())
}

impl Process {
    fn start(
        socket: &Arc<Socket>,
        start: Start,
        weights: Option<&SharedFile>,
    ) -> Result<&'static Self> {
        forward_logs(socket, &start.log_level);
        // SAFETY: the supervisor passes on only packages of its own process, or that it was told to take.
        let mut program = unsafe {
            start
                .package
                .into_program(weights, start.settings.device_pool_bytes)
        }?;
        program.earlier = operations(&start.earlier)?;
        let runtime = Runtime::start(start.settings, program)?;
        let (code, clients) = (
            current_code(&runtime.mailbox)?,
            Clients::new(runtime.settings().lanes),
        );
        let process: &Self = Box::leak(Box::new(Self {
            socket: socket.clone(),
            runtime,
            clients: Arc::new(clients),
            relay: Relay::new(&code),
            watch: Notify::default(),
        }));
        let (mailbox, settings) = (&*process.runtime.mailbox, process.runtime.settings());
        _ = mailbox.remote.callers.set(process.clients.clone());
        let watch = Watch {
            socket: &process.socket,
            mailbox,
            clients: &process.clients,
            relay: &process.relay,
            wake: &process.watch,
            kill_after: start.kill_after,
        };
        spawn("watch", move || watch.run())?;
        if settings.grid_blocks > 0 {
            spawn("relay", || process.relay.run(mailbox, &process.clients))?;
        }
        let terms = Terms {
            backend: settings.backend,
            device: settings.device,
            grid_blocks: settings.grid_blocks,
            cluster: settings.cluster,
            slots: settings.slots,
            max_message_bytes: settings.max_message_bytes,
            request_bytes: code.launch.sizes.request,
            wire: settings.wire,
            host_pool_bytes: settings.host_pool_bytes,
        };
        process.report(&Report::Ready {
            terms,
            manifest: code.manifest.text.to_string(),
            device: process.runtime.device().map(|info| info.name().to_owned()),
        });
        Ok(process)
    }

    /// The wait ends with the supervisor, if not before.
    fn report(&self, report: &Report) {
        if let Err(cause) = self.socket.send_by(report, Vec::new(), None) {
            fail(
                &self.socket,
                Error::system("answer the supervisor", &cause),
                None,
            );
        }
    }

    fn wake(&self) {
        self.runtime.mailbox.launcher.wake.notify();
        self.relay.wake.notify();
        self.watch.notify();
    }

    /// An error ends the process. `detaching` has the thread that frees each lane.
    fn carry_out(
        &'static self,
        order: Order,
        files: Vec<SharedFile>,
        detaching: &mut BTreeMap<usize, Arc<JoinHandle<()>>>,
    ) -> Result<()> {
        let limit = self.runtime.settings().device_pool_bytes;
        match order {
            Order::Start(_) | Order::Wake => {}
            Order::Serve => self.clients.begin_serving(),
            Order::Attach { client, lanes } => {
                // The supervisor has waited for these, unless this process was its standby.
                let threads =
                    Vec::from_iter(lanes.iter().filter_map(|lane| detaching.remove(lane)));
                poll_until(None, || threads.iter().all(|thread| thread.is_finished()));
                let outcome = self.attach(client, lanes, &files)?.map_err(Into::into);
                self.report(&Report::Attached { client, outcome });
            }
            Order::Share { client, chunk, len } => {
                let outcome = self.share(client, chunk, &files, len).map_err(Into::into);
                self.report(&Report::Shared {
                    client,
                    chunk,
                    outcome,
                });
            }
            Order::Detach { client } => match self.clients.remove(client) {
                None => self.report(&Report::Detached { client }),
                Some(client) => {
                    let lanes = client.lanes.clone();
                    let thread = Arc::new(spawn("detach", move || self.detach(client))?);
                    detaching.extend(lanes.into_iter().map(|lane| (lane, thread.clone())));
                }
            },
            Order::Replace {
                package,
                reset,
                timeout,
            } => {
                // SAFETY: as in `start`.
                let program = unsafe { package.into_program(files.first(), limit) };
                // A standby has no state to keep, and its lanes must be the new program's own.
                let reset = reset || !self.clients.is_serving();
                self.deploy(timeout, || {
                    self.runtime.replace_with(program?, reset, timeout)
                })?;
            }
            Order::Weights { form, timeout } => self.deploy(timeout, || {
                self.runtime
                    .switch_weights(&form.read(files.first(), limit)?, Allowance::of(timeout))
            })?,
        }
        Ok(())
    }

    fn pin<const N: usize>(
        &self,
        files: &[SharedFile],
        lengths: [usize; N],
    ) -> Result<[Mapped; N]> {
        let context = self
            .runtime
            .mailbox
            .loaded
            .device
            .gpu()
            .map(|gpu| &gpu.context);
        let _entered = context.map(|context| Context::enter(context)).transpose()?;
        rings::map(context, files, lengths).map_err(|error| {
            let message = format!(
                "the server could not pin {} bytes for a client: {error}",
                lengths.iter().sum::<usize>()
            );
            error.recast(ErrorKind::OutOfResources, message)
        })
    }

    fn share(&self, client: u64, chunk: usize, files: &[SharedFile], len: usize) -> Result<()> {
        if let Some(client) = self.clients.find(client) {
            let [memory] = self.pin(files, [len])?;
            client.add_chunk(&self.runtime.mailbox.lanes, chunk, memory, len);
        }
        Ok(())
    }

    /// The inner error concerns only this client.
    fn attach(&self, id: u64, lanes: Vec<usize>, files: &[SharedFile]) -> Result<Result<()>> {
        let (mailbox, code) = (&self.runtime.mailbox, current_code(&self.runtime.mailbox)?);
        let rings = match self.pin(files, rings::lengths(&code.launch, lanes.len())) {
            Ok(rings) => rings,
            Err(error) => return Ok(Err(error)),
        };
        // A standby's lanes are unused, and a kernel of its own would take the GPU from the one that serves.
        for lane in lanes.iter().filter(|_| self.clients.is_serving()) {
            let limit = deadline(mailbox.settings.start_timeout);
            backend::reset_lane(&mailbox.loaded.device, &code, *lane as u32, limit)?;
        }
        // SAFETY: those are the lengths.
        let client = Arc::new(unsafe { Client::new(id, lanes, code.launch, rings) });
        mailbox.collect_events();
        mailbox
            .events
            .renew(&[], || client.move_into(&mailbox.lanes));
        self.relay.add(&client);
        self.clients.add(client);
        Ok(Ok(()))
    }

    /// Frees a client's memory once no kernel can touch it. `kill_after` bounds both waits.
    fn detach(&self, client: Arc<Client>) {
        let (mailbox, id) = (&self.runtime.mailbox, client.id);
        client.stop_handlers(&mailbox.lanes);
        self.relay.remove(mailbox, id);
        self.wake();
        poll_until(None, || Arc::strong_count(&client) == 1);
        match Pause::begin(mailbox, Duration::MAX) {
            Ok(pause) => drop((client, pause)),
            Err(error) => fail(&self.socket, error, None),
        }
        self.report(&Report::Detached { client: id });
    }

    fn deploy(&self, timeout: Duration, switch: impl FnOnce() -> Result<()>) -> Result<()> {
        let (allowance, switched) = (Allowance::of(timeout), switch());
        // A remote lane changes with its lease. One that is still in a handler then changes after that.
        _ = switched.is_ok() && self.runtime.await_turn(allowance).is_ok();
        let code = current_code(&self.runtime.mailbox)?;
        self.relay.learn(&code);
        let outcome = switched.map(|()| code.manifest.text.to_string());
        self.report(&Report::Deployed(outcome.map_err(Into::into)));
        Ok(())
    }
}
