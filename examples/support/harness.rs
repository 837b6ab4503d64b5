//! The start and end of a run: the backend, the settings, the banner and the exit status.

use std::process::ExitCode;
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result};
use warpmail::{
    Backend, Builder, DeviceInfo, Program, PushRoute, RequestMemory, Residency, Runtime, Wire,
};

use crate::cuda::Gpu;
use crate::report::print;
use crate::{BackendChoice, CorePlan, Cores, Machine, Options, Report};

/// How long a benchmark lets a runtime take to stop.
pub const STOP_LIMIT: Duration = Duration::from_secs(5);

/// The reason given for a row that the CPU backend leaves out.
pub const NEEDS_GPU: &str = "needs a GPU";

/// The flags, the machine and the backend of one run.
pub struct Harness {
    options: Options,
    gpu: Option<(DeviceInfo, Gpu)>,
    reason: String,
    machine: Machine,
    plan: CorePlan,
    push_route: OnceLock<Result<PushRoute, String>>,
}

impl Harness {
    /// Chooses the backend, prints the banner, lets `measure` fill a report, and prints that.
    ///
    /// The result is an error if `measure` gives one or the report's verdict is bad. The rows
    /// measured so far are printed either way.
    pub fn run(
        command: &str,
        options: &Options,
        measure: impl FnOnce(&Self, &mut Report) -> Result<()>,
    ) -> Result<()> {
        let harness = Self::new(options)?;
        let mut report = Report::new(&options.rows);
        report.set("command", command);
        harness.introduce(&mut report)?;
        let measured = measure(&harness, &mut report).and_then(|()| report.check_wanted());
        if let Err(error) = measured {
            report.fail(command, &error);
        }
        report.print(options.json)?;
        report.verdict()
    }

    fn new(options: &Options) -> Result<Self> {
        let ordinal = options.device.unwrap_or(0);
        let (info, reason) = match options.backend {
            BackendChoice::Cpu => (None, "as asked".to_owned()),
            choice => match DeviceInfo::query(ordinal) {
                Ok(info) if choice == BackendChoice::Cuda => (Some(info), "as asked".to_owned()),
                Ok(info) => (Some(info), format!("because GPU {ordinal} is there")),
                Err(error) if choice == BackendChoice::Auto && options.device.is_none() => {
                    (None, format!("because there is no GPU to use: {error}"))
                }
                Err(error) => {
                    let advice = "--backend cpu runs without one";
                    return Err(error).context(format!("cannot use GPU {ordinal} ({advice})"));
                }
            },
        };
        let machine = Machine::inspect(info.as_ref());
        let plan = if options.no_pin {
            CorePlan::unpinned()?
        } else {
            CorePlan::new(options.core, &machine.near_cores)?
        };
        // The driver starts threads as it opens the context, and they too inherit these cores.
        plan.reserve(1)?;
        let open = |info| Gpu::open(ordinal).map(|gpu| (info, gpu));
        Ok(Self {
            options: options.clone(),
            gpu: info.map(open).transpose()?,
            reason,
            machine,
            plan,
            push_route: OnceLock::new(),
        })
    }

    /// The flags.
    pub fn options(&self) -> &Options {
        &self.options
    }

    /// The GPU for baselines, or `None` on the CPU backend.
    pub fn gpu(&self) -> Option<&Gpu> {
        self.gpu.as_ref().map(|(_, gpu)| gpu)
    }

    /// What the GPU is, or `None` on the CPU backend.
    pub fn device(&self) -> Option<&DeviceInfo> {
        self.gpu.as_ref().map(|(info, _)| info)
    }

    /// The host.
    pub fn machine(&self) -> &Machine {
        &self.machine
    }

    /// Which cores timed threads get.
    pub fn core_plan(&self) -> &CorePlan {
        &self.plan
    }

    /// Sets cores aside for timed threads. Call it before starting a runtime, on the same thread.
    pub fn cores(&self, threads: usize) -> Result<Cores> {
        self.plan.reserve(threads)
    }

    /// A builder with the chosen backend and device, and defaults wherever no flag says otherwise.
    pub fn builder(&self) -> Builder {
        let options = &self.options;
        let backend = self.gpu().map_or(Backend::Cpu, |_| Backend::Cuda);
        let mut builder = Runtime::builder()
            .backend(backend)
            .device(options.device.unwrap_or(0));
        if let Some(slots) = options.slots {
            builder = builder.slots(slots);
        }
        if let Some(lease) = options.lease_ms {
            builder = builder.residency(Residency::Leased(lease));
        }
        if options.dedicated {
            builder = builder.residency(Residency::Dedicated);
        }
        if options.fenced {
            builder = builder.wire(Wire::Fenced);
        }
        if options.write_combined {
            builder = builder.request_memory(RequestMemory::WriteCombined);
        }
        if options.pushed {
            builder = builder.request_memory(RequestMemory::Device);
        }
        builder
    }

    /// The same for a row that pushes its requests.
    pub fn pushed_builder(&self) -> Builder {
        self.builder().request_memory(RequestMemory::Device)
    }

    /// How this machine pushes requests, or why it cannot. The first call starts a runtime.
    pub fn push_route(&self) -> Result<PushRoute, &str> {
        let found = self.push_route.get_or_init(|| {
            let runtime = self.pushed_builder().start(Program::builtin());
            let route = runtime.and_then(|runtime| runtime.push_route());
            route.map_err(|error| error.to_string())
        });
        found.as_ref().copied().map_err(String::as_str)
    }

    /// What will make round trips on this machine slower than they could be.
    pub fn warnings(&self) -> Vec<String> {
        let near = &self.machine.near_cores;
        let core = self.plan.timed(1).first();
        let is_remote = core.is_some_and(|core| !near.is_empty() && !near.contains(core));
        let warnings = [
            (
                self.gpu.is_none(),
                "CPU threads stand in for the GPU: these are not GPU figures",
            ),
            (
                cfg!(debug_assertions),
                "this is a debug build; build with --release",
            ),
            (
                is_remote,
                "the timed core is not on the GPU's NUMA node; choose another with --core",
            ),
            (
                core.is_none(),
                "the timed thread is not pinned, so it may share or change its core",
            ),
            (
                self.device().is_some_and(DeviceInfo::has_watchdog),
                "a display watchdog guards this GPU: drawing interrupts the kernel",
            ),
            (
                self.machine.clock_cost > Duration::from_nanos(100),
                "the clock is slow to read, and every sample includes one reading",
            ),
        ];
        let applying = warnings.into_iter().filter(|(applies, _)| *applies);
        applying.map(|(_, text)| text.to_owned()).collect()
    }

    /// Adds a line to the banner, and the same to the top of the JSON object.
    pub fn announce(&self, report: &mut Report, key: &'static str, text: &str) -> Result<()> {
        report.set(key, text);
        self.banner_line(key, text)
    }

    fn banner_line(&self, label: &str, text: &str) -> Result<()> {
        let line = format!("{label:10}{text}\n");
        if self.options.json {
            eprint!("{line}");
            return Ok(());
        }
        print(&line)
    }

    fn introduce(&self, report: &mut Report) -> Result<()> {
        let machine = &self.machine;
        let backend = self.gpu().map_or("cpu", |_| "cuda");
        report.set("backend", backend);
        report.set("backend_reason", &*self.reason);
        self.banner_line("backend", &format!("{backend}, {}", self.reason))?;
        match self.device() {
            Some(info) => {
                let (major, minor) = info.driver_version();
                let link = machine
                    .link
                    .as_deref()
                    .unwrap_or("not shown by this system");
                self.announce(report, "device", info.name())?;
                self.announce(report, "driver", &format!("CUDA {major}.{minor}"))?;
                self.announce(report, "link", link)?;
            }
            None => report.set("device", &*machine.cpu),
        }
        let (cores, core) = (self.plan.available(), self.plan.timed(1).first());
        let pinning = core.map_or(String::new(), |core| format!(", timing on core {core}"));
        let cpu = format!("{}, {cores} cores{pinning}", machine.cpu);
        self.announce(report, "cpu", &cpu)?;
        report.set("clock_ns", machine.clock_cost.as_nanos() as u64);
        report.set("warnings", self.warnings());
        (self.warnings().iter()).try_for_each(|text| self.banner_line("warning", text))
    }
}

/// What `main` returns: success, or status 1 after the error and its causes on standard error.
pub fn exit_status(outcome: Result<()>) -> ExitCode {
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
