//! Uses warpmail's whole public API, its device header, its programs' flags and their JSON.
//!
//! `WARPMAIL_TEST_BACKEND=cuda` runs it on a GPU. The programs are looked for in the folder that
//! its argument names, or else beside it.

mod buffers;
mod clients;
mod handlers;
mod names;
mod programs;

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use handlers::{All, Deposit, Digest, DropFirst, Ledger, Raw, Survey};
use warpmail::{Backend, ErrorKind, Events, Params, Program, Result, Runtime};

const LONG: Duration = Duration::from_secs(20);

fn main() -> Result<()> {
    let on_gpu = env::var("WARPMAIL_TEST_BACKEND").is_ok_and(|name| name == "cuda");
    let backend = if on_gpu { Backend::Cuda } else { Backend::Cpu };
    let ptx = include_str!(concat!(env!("OUT_DIR"), "/header.cu.ptx"));
    // SAFETY: those handlers write only their outputs, state, scratch and `Out` buffers.
    let in_cpp = unsafe { Program::from_ptx::<All>(ptx) };
    for program in [warpmail::include_program!(All, "handlers"), in_cpp] {
        let builder = Runtime::builder().backend(backend).grid_blocks(2);
        let runtime = builder.start(program)?;
        use_handlers(&runtime)?;
        buffers::use_all(&runtime)?;
    }
    clients::use_all(backend)?;
    names::use_all();
    let beside = || env::current_exe().ok()?.parent().map(PathBuf::from);
    let folder = env::args_os().nth(1).map(PathBuf::from).or_else(beside);
    programs::use_all(&folder.expect("this program is in a folder"));
    println!("compatible on {backend:?}");
    Ok(())
}

fn use_handlers(runtime: &Runtime) -> Result<()> {
    let params: Params<u32> = runtime.params::<All>()?;
    let events: Events<u32> = runtime.events::<All>()?;
    params.clone().set(&2);
    assert_eq!(events.clone().try_recv(), None);

    let deposit = runtime.client::<Deposit>()?;
    let expected = Ledger {
        total: 110,
        ..Ledger::default()
    };
    assert_eq!(deposit.call(&5)?, expected);
    assert_eq!(events.recv_timeout(LONG)?, 110);
    let error = deposit.call(&0).unwrap_err();
    assert_eq!(
        (error.kind(), error.may_have_run()),
        (ErrorKind::Handler, true)
    );
    assert_eq!((error.handler_code(), error.driver_code()), (Some(7), None));

    let drop_first = runtime.client::<DropFirst>()?;
    assert_eq!(drop_first.call(&[0, 8, 9])?, [8, 9]);
    assert_eq!(drop_first.call(&[3])?, [1, 1, 1]);
    assert_eq!(
        drop_first.call(&[]).unwrap_err().kind(),
        ErrorKind::Panicked
    );
    assert_eq!(runtime.client::<Digest>()?.call(&[1, 3, 2])?, [12, 3, 14]);
    assert_eq!(runtime.client::<Raw>()?.call(&6)?, [6]);
    let all = runtime.device_buffer(1000)?;
    assert_eq!(
        runtime.client::<Survey>()?.call_with(&(), all)?.0,
        [499_500, 999, 1]
    );
    Ok(())
}
