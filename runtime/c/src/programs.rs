//! Programs, and the layouts that callers declare.

use std::ffi::{c_char, c_void};

use warpmail::Program;
use warpmail::bindings::Layout;

use crate::pointers::{Handle, bytes, give, handle, invalid, text};
use crate::status::{Failure, Result, WARPMAIL_LAYOUT_MISMATCH, status_of, warpmail_status};

/// A set of handlers, ready to start.
pub struct warpmail_program {
    pub(crate) program: Program,
}
handle!(warpmail_program = b"program ");

impl From<Program> for warpmail_program {
    fn from(program: Program) -> Self {
        Self { program }
    }
}

/// The built-in operations, such as `Mix`, which takes and gives a `u64`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn warpmail_program_builtin(
    program: *mut *mut warpmail_program,
) -> warpmail_status {
    // SAFETY: the crate's contract, here and below.
    status_of(|| unsafe {
        give(program, "program", || {
            Ok(warpmail_program::from(Program::builtin()))
        })
    })
}

/// A program from the text of its PTX, which is copied. That code can reach all pinned memory in the process.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn warpmail_program_from_ptx(
    ptx: *const c_char,
    program: *mut *mut warpmail_program,
) -> warpmail_status {
    // SAFETY: see above.
    status_of(|| unsafe {
        let ptx = text(ptx, "ptx")?.trim_start_matches('\u{feff}').to_owned();
        if !ptx.contains(".version") {
            let start = String::from_iter(ptx.chars().take(40));
            let message = format!(
                "`ptx` begins {start:?}, and has no `.version`: pass the text of a PTX file"
            );
            return Err(
                warpmail::bindings::error(warpmail::ErrorKind::InvalidProgram, message).into(),
            );
        }
        give(program, "program", || {
            Ok(warpmail_program::from(Program::from_ptx_alone(
                "the program",
                ptx,
            )))
        })
    })
}

/// The same program in `with_weights`, to start with those in the bytes of a safetensors file, which are copied.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn warpmail_program_with_safetensors(
    program: *const warpmail_program,
    file: *const c_void,
    file_bytes: usize,
    with_weights: *mut *mut warpmail_program,
) -> warpmail_status {
    // SAFETY: see above.
    status_of(|| unsafe {
        let (program, file) = (
            Handle::of(program, "program")?,
            bytes(file, file_bytes, "file")?,
        );
        give(with_weights, "with_weights", || {
            Ok(warpmail_program::from(
                program.program.clone().with_safetensors(file),
            ))
        })
    })
}

/// Frees it. A runtime that it has started carries on. Like each function that frees, it ignores null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn warpmail_program_free(program: *mut warpmail_program) {
    // SAFETY: see above.
    unsafe { Handle::free(program) }
}

/// Checks the types that the argument `name` lists against the program's, which `path` names.
pub unsafe fn check_layouts(
    declared: *const c_char,
    name: &str,
    actual: &[Layout],
    path: &str,
) -> Result<()> {
    // SAFETY: the crate's contract.
    let declared = unsafe { text(declared, name) }?;
    let own = || Vec::from_iter(actual.iter().map(Layout::text)).join(",");
    let layouts = Layout::parse_list(declared).ok_or_else(|| {
        let start = String::from_iter(declared.chars().take(200));
        invalid(format!(
            "`{name}` is {start:?}, which is no layout: the program has {:?}",
            own()
        ))
    })?;
    let difference = match layouts.len() == actual.len() {
        true => layouts
            .iter()
            .zip(actual)
            .find_map(|(ours, theirs)| ours.difference(theirs, path)),
        false => Some(format!(
            "`{path}` has {} types on the host and {} on the device",
            layouts.len(),
            actual.len()
        )),
    };
    difference.map_or(Ok(()), |difference| {
        Err(Failure::new(
            WARPMAIL_LAYOUT_MISMATCH,
            format!(
                "{difference}: make the two declarations agree. The program has {:?}",
                own()
            ),
        ))
    })
}
