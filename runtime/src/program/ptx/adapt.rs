//! Checks a program against the serve loop, and adapts it to run inside the loop's blocks.

use warpmail_device::abi::{BLOCK_THREADS, VERSION};
use warpmail_device::wire::SERVE_SHARED_BYTES;

use super::module::{Item, Module};
use super::statement::{Statement, declared};
use super::token::{Token, invalid};
use crate::error::{Error, ErrorKind, Result};

const EXPORTS: [&str; 4] = ["run_thread", "run_block", "init", "describe"];

/// What a program that leaves them out is taken to have.
const OPTIONAL_EXPORTS: &str = "
.func (.param .b32 out) warpmail_v1_has_after (.param .b32 op) { st.param.b32 [out], 0; ret; }
.func (.param .b64 out) warpmail_v1_after (.param .b32 op) { st.param.b64 [out], 0; ret; }
.func (.param .b64 out) warpmail_v1_begin (.param .b32 flags) { st.param.b64 [out], 0; ret; }";

pub fn add_optional_exports(program: &mut Module<'_>) -> Result<()> {
    let mut missing = Module::parse(OPTIONAL_EXPORTS)?;
    missing.tokens_mut().for_each(|token| token.line = 0);
    missing
        .0
        .retain(|item| matches!(item, Item::Function(f) if program.definition(f.name()).is_none()));
    program.0.extend(missing.0);
    Ok(())
}

pub fn check_exports(program: &Module<'_>) -> Result<()> {
    let version = program.definitions().find_map(|function| {
        let (digits, export) = function
            .name()
            .strip_prefix("warpmail_v")?
            .split_once('_')?;
        digits.parse::<u32>().ok().filter(|_| export == EXPORTS[0])
    });
    if let Some(version) = version.filter(|version| *version != VERSION) {
        let message = format!(
            "the program was built for device interface {version}, and this warpmail has {VERSION}: rebuild it"
        );
        return Err(Error::new(ErrorKind::Rebuild, message));
    }
    let names = EXPORTS.map(|export| format!("warpmail_v{VERSION}_{export}"));
    (names.iter().find(|name| program.definition(name).is_none())).map_or(Ok(()), |name| {
        Err(invalid(format_args!("it lacks `{name}`")))
    })
}

/// Turns the program's imports of services into declarations of what follows in the module.
pub fn declare_services(program: &mut Module<'_>, serve: &Module<'_>) -> Result<()> {
    for function in program.functions_mut() {
        let Some(service) = serve.definition(function.name()) else {
            continue;
        };
        let name = function.name();
        if function.is_defined() {
            let message = format!("the program defines `{name}`, which is warpmail's: rename it");
            return Err(Error::new(ErrorKind::InvalidProgram, message));
        }
        if function.signature().sizes() != service.signature().sizes() {
            return Err(invalid(format_args!("it gives `{name}` other parameters")));
        }
        function.remove(".extern");
        function.remove(".noreturn");
    }
    Ok(())
}

/// Lets the program see a block of only the threads that run handlers. The block's other half
/// polls, and would never arrive at a barrier such as `__syncthreads`.
pub fn confine_to_workers(program: &mut Module<'_>) {
    for statement in program.statements_mut() {
        let heights = statement.0.iter_mut().filter(|token| token.is("%ntid.y"));
        heights.for_each(|token| token.text = "1".into());
        confine_barrier(statement);
    }
}

fn confine_barrier(statement: &mut Statement<'_>) {
    if !statement.is_a("bar") && !statement.is_a("barrier") {
        return;
    }
    let modifiers = statement.opcode().split('.').skip(1);
    let kind: Vec<_> = modifiers
        .filter(|m| !["cta", "aligned"].contains(m))
        .collect();
    // The count of threads goes before the semicolon, or before the comma and the predicate.
    let from_end = match (&kind[..], &statement.operands()[..]) {
        (["sync"], [_]) => 1,
        (["red", ..], [_, _, predicate]) => predicate.len() + 2,
        _ => return,
    };
    statement.set_opcode(format!("barrier.{}", kind.join(".")));
    let at = statement.0.len() - from_end;
    let count = [Token::new(","), Token::new(BLOCK_THREADS.to_string())];
    statement.0.splice(at..at, count);
}

/// Makes the program's dynamic shared memory start with its scratch, behind the serve loop's part.
/// Returns how far in that is.
pub fn skip_serve_memory(program: &mut Module<'_>) -> usize {
    let dynamic = |item: &Item<'_>| match item {
        Item::Directive(line) if line.is_a(".extern") && line.has(".shared") => {
            let align = line.0.iter().skip_while(|t| !t.is(".align")).nth(1);
            let align = align.and_then(|bytes| bytes.text.parse::<u16>().ok());
            Some((declared(&line.0)?.0.to_owned(), align.unwrap_or(1).max(1)))
        }
        _ => None,
    };
    let arrays: Vec<_> = program.0.iter().filter_map(dynamic).collect();
    let align = arrays.iter().map(|(_, align)| *align).max().unwrap_or(1);
    let start = SERVE_SHARED_BYTES.next_multiple_of(align.into());
    for (name, _) in arrays {
        program.offset(&name, start);
    }
    start
}
