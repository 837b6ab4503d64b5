//! The suite's own programs, with their PTX.
#![allow(
    clippy::duplicate_mod,
    reason = "each program is compiled alone for the GPU, so each has the clock"
)]

use std::fmt::Debug;

use warpmail::{Builder, ErrorKind, Program, Result, Runtime};

use crate::support::{may_have_run, start_program};

#[path = "../../programs/suite/after.rs"]
pub mod after;
#[path = "../../programs/suite/derived.rs"]
pub mod derived;
#[path = "../../programs/suite/layers.rs"]
pub mod layers;
#[path = "../../programs/suite/library.rs"]
pub mod library;
#[path = "../../programs/suite/logs.rs"]
pub mod logs;
#[path = "../../programs/suite/mistakes.rs"]
pub mod mistakes;
#[path = "../../programs/suite/narrow.rs"]
pub mod narrow;
#[path = "../../programs/suite/orders.rs"]
pub mod orders;
#[path = "../../programs/suite/parts.rs"]
pub mod parts;
#[path = "../../programs/suite/queued.rs"]
pub mod queued;
#[path = "../../programs/suite/revised.rs"]
pub mod revised;
#[path = "../../programs/suite/scores.rs"]
pub mod scores;
#[path = "../../programs/suite/unready.rs"]
mod unready;
#[path = "../../programs/suite/whole.rs"]
pub mod whole;
#[path = "../../programs/suite/wide.rs"]
pub mod wide;

/// A program, and the text that it was compiled from.
pub struct Source {
    file: &'static str,
    text: &'static str,
    pub program: fn() -> Program,
}

macro_rules! sources {
    ($($name:ident = $stem:ident::$program:ident;)*) => {$(
        pub const $name: Source = Source {
            file: concat!(stringify!($stem), ".rs"),
            text: include_str!(concat!("../../programs/suite/", stringify!($stem), ".rs")),
            program: || {
                let ptx = warpmail_tests::ptx(stringify!($stem));
                // SAFETY: `cargo ptx` compiled it from that module.
                unsafe { Program::from_ptx::<$stem::$program>(ptx) }
            },
        };
    )*};
}

sources! {
    AFTER = after::Later;
    SCORES = scores::Scores;
    LIBRARY = library::Library;
    LOGS = logs::Logs;
    MISTAKES = mistakes::Mistakes;
    NARROW = narrow::Narrow;
    ORDERS = orders::Exchange;
    DERIVED = derived::Derived;
    PARTS = parts::Parts;
    QUEUED = queued::Queued;
    REVISED = revised::Revised;
    WIDE = wide::Wide;
    WHOLE = whole::Whole;
    UNREADY = unready::Unready;
}

impl Source {
    #[track_caller]
    pub fn start(&self, builder: Builder) -> Runtime {
        start_program(builder, (self.program)())
    }

    /// Expects a panic on the line that the program marks as `site`.
    #[track_caller]
    pub fn panicked<T: Debug>(&self, result: Result<T>, site: &str) {
        self.panic_text(result, site);
    }

    /// The same, and returns what the error says after that place.
    #[track_caller]
    pub fn panic_text<T: Debug>(&self, result: Result<T>, site: &str) -> String {
        let mark = format!("// site: {site}");
        let index = self.text.lines().position(|line| line.ends_with(&mark));
        let place = format!("{}:{}", self.file, index.unwrap() + 1);
        let error = may_have_run(result, ErrorKind::Panicked).to_string();
        match error.split_once(&place) {
            Some((_, "")) => String::new(),
            Some((_, rest)) if rest.starts_with(": ") => rest[2..].to_owned(),
            _ => panic!("not at {place}: {error}"),
        }
    }
}
