//! Short forms of what most tests do.

use std::fmt::Debug;
use std::sync::OnceLock;
use std::thread;

use warpmail::builtin::Mix;
use warpmail::{Builder, Client, Error, ErrorKind, Program, Result, Runtime, Ticket};
use warpmail_tests::{LONG, Rerun, eventually, in_child, on_gpu};

/// Starts `program`.
#[track_caller]
pub fn start_program(builder: Builder, program: Program) -> Runtime {
    // A stopped runtime keeps the CUDA context, which takes far longer to make than most tests.
    static CONTEXT: OnceLock<Runtime> = OnceLock::new();
    if on_gpu() {
        CONTEXT.get_or_init(|| {
            let runtime = Runtime::builder().start(Program::builtin()).unwrap();
            runtime.shutdown(LONG).unwrap();
            runtime
        });
    }
    builder.start(program).unwrap()
}

/// Starts the built-in program.
#[track_caller]
pub fn start(builder: Builder) -> Runtime {
    start_program(builder, Program::builtin())
}

/// The built-in program, with a client for its hash.
#[track_caller]
pub fn start_mix(builder: Builder) -> (Runtime, Client<Mix>) {
    let runtime = start(builder);
    let mix = runtime.client().unwrap();
    (runtime, mix)
}

/// Submits the numbers below `count`.
#[track_caller]
pub fn submit_all(mix: &Client<Mix>, count: u64) -> Vec<Ticket<Mix>> {
    (0..count).map(|n| mix.try_submit(&n).unwrap()).collect()
}

/// Checks the replies to [`submit_all`].
#[track_caller]
pub fn collect_all(tickets: Vec<Ticket<Mix>>) {
    for (n, ticket) in (0..).zip(tickets) {
        assert_eq!(ticket.wait().unwrap(), Mix::of(n));
    }
}

#[track_caller]
fn failed<T: Debug>(result: Result<T>, kind: ErrorKind, may_have_run: bool) -> Error {
    let error = result.unwrap_err();
    let found = (error.kind(), error.may_have_run());
    assert_eq!(found, (kind, may_have_run), "{error}");
    error
}

/// Expects an error of `kind` that says that the request never ran.
#[track_caller]
pub fn never_ran<T: Debug>(result: Result<T>, kind: ErrorKind) -> Error {
    failed(result, kind, false)
}

/// Expects an error of `kind` that says that the request may have run.
#[track_caller]
pub fn may_have_run<T: Debug>(result: Result<T>, kind: ErrorKind) -> Error {
    failed(result, kind, true)
}

#[track_caller]
pub fn mentions(text: &impl ToString, parts: &[&str]) {
    let text = text.to_string();
    for part in parts {
        assert!(text.contains(part), "no {part:?} in: {text}");
    }
}

/// Runs `body` on `count` threads at once.
pub fn on_threads<T: Send>(count: u64, body: impl Fn(u64) -> T + Sync) -> Vec<T> {
    thread::scope(|scope| {
        let body = &body;
        let threads: Vec<_> = (0..count).map(|n| scope.spawn(move || body(n))).collect();
        threads.into_iter().map(|t| t.join().unwrap()).collect()
    })
}

/// Waits until no request is in flight, and returns how many completed and how many failed.
#[track_caller]
pub fn settled(runtime: &Runtime) -> (u64, u64) {
    eventually("nothing is in flight", || {
        runtime.stats().total().in_flight() == 0
    });
    let total = runtime.stats().total();
    (total.completed(), total.failed())
}

/// Waits until a lease that had not been launched at the call has come and gone.
#[track_caller]
pub fn next_lease(runtime: &Runtime) {
    let before = runtime.stats().leases();
    eventually("the lease changes", || {
        runtime.stats().leases() > before + 2
    });
}

/// What `tracing` gets from `body`, which runs in a process of its own. `None` in that process.
pub fn traced(body: impl FnOnce()) -> Option<String> {
    if in_child() {
        let subscriber = tracing_subscriber::fmt()
            .without_time()
            .with_writer(std::io::stderr);
        subscriber
            .with_max_level(tracing_subscriber::filter::LevelFilter::TRACE)
            .init();
        body();
        return None;
    }
    let output = Rerun::this_test().output();
    let log = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{log}");
    Some(log)
}
