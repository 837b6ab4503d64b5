//! Joins a program's PTX and the serve loop's into one module.
//!
//! The driver's linker would leave real calls between the two, where in one text they can be
//! inlined. The program comes first and keeps its line numbers, for the compiler's log.

mod adapt;
mod calls;
mod fold;
mod frames;
mod inline;
mod module;
mod serve;
mod stack;
mod stages;
mod statement;
mod target;
#[cfg(all(test, not(loom)))]
mod tests;
mod token;

use std::sync::{Arc, Mutex};

pub use frames::frames;
use module::{Item, Module};
pub use stack::{Guards, LIMITS, Stack};
pub use stages::with_stages;
pub use target::Target;
use warpmail_device::wire::SERVE_SHARED_BYTES;

use crate::error::Result;

/// The services that are inlined into the program.
const SERVICES: [&str; 21] = [
    "warpmail_state",
    "warpmail_params",
    "warpmail_scratch",
    "warpmail_shard",
    "warpmail_partials",
    "warpmail_output",
    "warpmail_destination",
    "warpmail_weights",
    "warpmail_weights_version",
    "warpmail_cache_bytes",
    "warpmail_streams",
    "warpmail_lane",
    "warpmail_rank",
    "warpmail_ranks",
    "warpmail_sync",
    "warpmail_emit_small",
    "warpmail_exchange_target",
    "warpmail_exchange_tag",
    "warpmail_exchange_send",
    "warpmail_exchange_receive",
    "warpmail_reply",
];
/// What is then inlined into the serve loop: the name that it calls, and the function behind that.
const HANDLERS: [(&str, &str); 4] = [
    ("warpmail_v1_after", "warpmail_v1_after"),
    ("warpmail_v1_has_after", "warpmail_v1_has_after"),
    ("warpmail_inlined", "warpmail_v1_run_thread"),
    ("warpmail_v1_run_block", "warpmail_v1_run_block"),
];

/// What the driver compiles.
pub struct Joined {
    pub text: String,
    /// The dynamic shared memory that comes before the program's scratch.
    pub serve_shared_bytes: usize,
    pub guards: Guards,
}

/// As [`join`], whose last result it keeps. Once the driver has cached the machine code, joining is
/// most of a start, and processes start one program again and again.
pub fn join_or_reuse(program: &str, target: Target) -> Result<Arc<Joined>> {
    // Nobody waits for this lock, which a forked child may find held.
    static LAST: Mutex<Option<(String, Target, Arc<Joined>)>> = Mutex::new(None);
    let mut last = LAST.try_lock().ok();
    if let Some(Some((text, made_for, joined))) = last.as_deref()
        && (&**text, *made_for) == (program, target)
    {
        return Ok(joined.clone());
    }
    let joined = Arc::new(join(program, target)?);
    if let Some(last) = &mut last {
        **last = Some((program.to_owned(), target, joined.clone()));
    }
    Ok(joined)
}

pub fn join(program: &str, target: Target) -> Result<Joined> {
    let (mut module, mut serve) = (Module::parse(program)?, serve::serve_loop(target)?);
    adapt::check_exports(&module)?;
    adapt::add_optional_exports(&mut module)?;
    let header = target.adapt_header(&mut module)?;
    adapt::declare_services(&mut module, &serve)?;
    adapt::confine_to_workers(&mut module);
    let serve_shared_bytes = adapt::skip_serve_memory(&mut module);
    if serve_shared_bytes > SERVE_SHARED_BYTES {
        serve.offset(serve::SHARED, serve_shared_bytes - SERVE_SHARED_BYTES);
    }

    // The serve loop's lines follow the program's. Inlined services bring its names into the
    // program, so those are declared first.
    let lines = program.lines().count() as u32;
    (serve.tokens_mut().filter(|token| token.line > 0)).for_each(|token| token.line += lines);
    let (mut declarations, mut functions) = (Vec::new(), Vec::new());
    for item in serve.0 {
        match item {
            Item::Directive(variable) => {
                declarations.push(Item::Directive(variable.without_lines()))
            }
            Item::Function(function) => {
                if !function.is(".visible") {
                    declarations.push(Item::Function(function.declaration()));
                }
                functions.push(Item::Function(function));
            }
        }
    }
    let variables_end = header + declarations.len();
    module.0.splice(header..header, declarations);
    module.0.extend(functions);
    for function in module.functions_mut().filter(|f| !f.is(".entry")) {
        function.remove(".visible");
    }

    for service in SERVICES {
        serve::applied(module.definition(service).iter().count(), service)?;
        inline::inline(&mut module, service, service);
    }
    for (called, function) in HANDLERS {
        serve::applied(inline::inline(&mut module, called, function), called)?;
    }
    let guards = Guards::insert(&mut module, variables_end)?;
    Ok(Joined {
        text: module.print(),
        serve_shared_bytes,
        guards,
    })
}
