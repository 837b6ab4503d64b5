//! Messages, typed errors, replacing a program, and the builder's new settings.

use warpmail::builtin::Mix;
use warpmail::{
    Backend, Bf16, Encoded, ErrorKind, F16, GpuModel, Program, PushRoute, RequestMemory, Result,
    Runtime, Weights, Wire,
};

use crate::handlers::*;
use crate::{LONG, call};

pub const IN_CPP: &str = include_str!(concat!(env!("OUT_DIR"), "/header.cu.ptx"));

pub fn rates(second: f32) -> Result<Weights<Tables>> {
    let mut weights = Weights::zeroed();
    weights.set_table("rates", &[0.0, second])?;
    Ok(weights)
}

pub fn desk() -> Program {
    warpmail::include_program!(Desk, "src/handlers")
}

pub fn use_all(backend: Backend) -> Result<()> {
    // SAFETY: those handlers write only their outputs and their state.
    let in_cpp = unsafe { Program::from_ptx::<Desk>(IN_CPP) };
    let builder = Runtime::builder().backend(backend).allow_spills(true);
    for program in [desk(), warpmail::include_program!(Desk, "checked"), in_cpp] {
        let runtime = builder
            .clone()
            .start(program.clone().with_weights(&rates(0.5)?))?;
        assert_eq!(runtime.settings().grid_blocks(), 2);
        messages(&runtime)?;
        kinds_of_operation(&runtime)?;
        deploys(&runtime, program)?;
    }
    if backend == Backend::Cuda {
        // SAFETY: the same.
        let alone = unsafe { Program::from_ptx_alone("Desk", IN_CPP) };
        let file = crate::models::safetensors("rates", &[2], &[0.0, 0.5]);
        let runtime = builder.start(alone.with_safetensors(file))?;
        assert_eq!(call::<Rate>(&runtime, &1)?, 0.5);
    }
    settings(backend)
}

fn messages(runtime: &Runtime) -> Result<()> {
    let mut request = Request {
        style: Style::Capped(3.0),
        spot: 105.0,
        strike: Some(100.0),
    };
    assert_eq!(call::<Price>(runtime, &request)?, 3.0);
    assert_eq!(call::<Ladder>(runtime, &request)?, [None, Some(100.0)]);
    request.strike = None;
    let error = call::<Price>(runtime, &request).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Handler);
    assert_eq!(error.handler_error(), Some(Refusal::NoStrike));
    assert_eq!(error.handler_error::<u16>(), None);
    let error = call::<Ladder>(runtime, &request).unwrap_err();
    assert_eq!(error.handler_error(), Some(Refusal::Worthless));

    let sundry = Sundry {
        wide: u128::MAX - 1,
        letter: 'é',
        narrow: F16::from_f32(1.5),
        brain: Bf16::from_f32(-2.0),
        pair: (1, 2),
        outcome: Err(Refusal::Worthless),
        flags: Several { all: [true, false] },
    };
    assert_eq!(call::<Reflect>(runtime, &sundry)?, sundry);

    let events = runtime.events::<Desk>()?;
    runtime.params::<Desk>()?.set(&Encoded::new(&true));
    let style = Style::Barrier {
        level: 2.0,
        knock_in: true,
    };
    assert_eq!(call::<Restyle>(runtime, &style)?, Style::European);
    assert_eq!(events.recv_timeout(LONG)?.get()?, style);
    assert_eq!(call::<Restyle>(runtime, &Style::Capped(1.0))?, style);
    Ok(())
}

fn kinds_of_operation(runtime: &Runtime) -> Result<()> {
    assert_eq!(call::<Count>(runtime, &())?, 1);
    assert_eq!(call::<Count>(runtime, &())?, 2);
    assert_eq!(call::<Negate>(runtime, &[1.0; 4096])?, [-1.0; 4096]);
    let double = runtime.client::<Double>()?;
    let tickets = [1, 2, 3, 4, 5].map(|input| (input, double.submit_timeout(&input, LONG)));
    for (input, ticket) in tickets {
        assert_eq!(ticket?.wait_timeout(LONG)?, 2 * input);
    }
    Ok(())
}

fn deploys(runtime: &Runtime, program: Program) -> Result<()> {
    assert_eq!(call::<Rate>(runtime, &1)?, 0.5);
    runtime.replace_weights(&rates(0.25)?, LONG)?;
    runtime.replace(program.clone(), LONG)?;
    assert_eq!(call::<Rate>(runtime, &1)?, 0.25);
    let style = Style::Capped(1.0);
    assert_eq!(call::<Restyle>(runtime, &style)?, style);
    runtime.replace_and_reset(program, LONG)?;
    assert_eq!(call::<Restyle>(runtime, &style)?, Style::European);
    Ok(())
}

fn settings(backend: Backend) -> Result<()> {
    let runtime = Runtime::builder()
        .backend(backend)
        .cpu_limits(Some(GpuModel::T4))
        .cluster(false)
        .stack_bytes(Some(2048))
        .wire(Wire::FencedRequests)
        .request_memory(RequestMemory::DeviceIfPossible)
        .start(Program::builtin())?;
    let got = runtime.settings();
    assert_eq!(
        (got.cpu_limits(), got.cluster()),
        (Some(GpuModel::T4), false)
    );
    assert_eq!(
        (got.stack_bytes(), got.wire()),
        (Some(2048), Wire::FencedRequests)
    );
    let route: Result<PushRoute> = runtime.push_route();
    assert_eq!(route.is_ok(), got.request_memory() == RequestMemory::Device);
    assert!(route.map_or(true, |route| !route.to_string().is_empty()));
    assert_eq!(call::<Mix>(&runtime, &7)?, Mix::of(7));
    assert_eq!(runtime.stats().failovers(), 0);

    let least: usize = GpuModel::T4.program_shared_bytes();
    assert!(
        runtime
            .device()
            .is_none_or(|gpu| gpu.program_shared_bytes() >= least)
    );
    let models = [GpuModel::T4, GpuModel::L4, GpuModel::A100, GpuModel::H100];
    assert_eq!(models.map(GpuModel::sm_count), [40, 58, 108, 132]);
    let limited = Runtime::builder()
        .backend(Backend::Cpu)
        .cpu_limits(Some(GpuModel::T4));
    let error = limited.lanes(41).start(Program::builtin()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TooManyLanes);
    Ok(())
}
