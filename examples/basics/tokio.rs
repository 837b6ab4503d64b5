//! A thousand tokio tasks that each await a call, under a deadline.
//!
//!     cargo run --release --example tokio

use std::time::Duration;

use anyhow::Result;
use tokio::task::JoinSet;
use tokio::time::timeout;
use warpmail::builtin::Ping;
use warpmail::{Backend, DeviceInfo, Program, Runtime};

const TASKS: u64 = 1000;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let backend = DeviceInfo::query(0).map_or(Backend::Cpu, |_| Backend::Cuda);
    let runtime = Runtime::builder()
        .backend(backend)
        .start(Program::builtin())?;
    let ping = runtime.client::<Ping>()?;

    let mut tasks = JoinSet::new();
    for task in 0..TASKS {
        let ping = ping.clone();
        tasks.spawn(async move {
            // When the ring is full the call waits for room, without blocking the thread.
            // When the deadline passes the future is dropped, which is safe at any point.
            let reply = timeout(Duration::from_secs(30), ping.call_async(&[task; 6])).await??;
            assert_eq!(reply, [task; 6]);
            anyhow::Ok(())
        });
    }
    while let Some(outcome) = tasks.join_next().await {
        outcome??;
    }
    println!("the {backend:?} backend answered {TASKS} tasks");

    Ok(runtime.shutdown(Duration::from_secs(5))?)
}
