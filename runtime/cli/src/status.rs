//! `warpmail status`.

use std::io::{Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use serde_json::{Value, json};
use warpmail::{Health, ServerStatus};

#[derive(clap::Args)]
pub struct Args {
    /// The server's socket
    #[arg(long, value_name = "PATH")]
    socket: PathBuf,

    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

fn fields(status: &ServerStatus) -> [(&'static str, Value); 9] {
    let health = match status.health() {
        Health::Serving => "serving",
        Health::FailingOver => "failing-over",
        Health::BackingOff { .. } => "backing-off",
        _ => "draining",
    };
    let clients = (status.clients().iter())
        .map(|client| json!({"pid": client.pid(), "lanes": client.lanes()}));
    [
        ("health", health.into()),
        ("program", status.program().into()),
        ("device", status.device().into()),
        ("lanes", status.lanes().into()),
        ("clients", clients.collect()),
        ("gpu_pid", status.gpu_pid().into()),
        ("standby_pid", status.standby_pid().into()),
        ("failovers", status.failovers().into()),
        ("last_failure", status.last_failure().into()),
    ]
}

fn plain(value: &Value) -> String {
    let client = |client: &Value| format!("pid {} with {}", client["pid"], client["lanes"]);
    match value {
        Value::Null => "none".to_owned(),
        Value::Array(clients) if clients.is_empty() => "none".to_owned(),
        Value::Array(clients) => Vec::from_iter(clients.iter().map(client)).join(", "),
        Value::String(text) => text.replace(char::is_control, " "),
        number => number.to_string(),
    }
}

impl Args {
    pub fn run(&self) -> Result<ExitCode> {
        let status = ServerStatus::query(&self.socket)?;
        let text = match self.json {
            true => format!("{}\n", Value::from_iter(fields(&status))),
            false => (fields(&status)
                .iter()
                .map(|(key, value)| format!("{key:14}{}\n", plain(value))))
            .collect(),
        };
        stdout().write_all(text.as_bytes())?;
        Ok(ExitCode::from(u8::from(
            *status.health() != Health::Serving,
        )))
    }
}
