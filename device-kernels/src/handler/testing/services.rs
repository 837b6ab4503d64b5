//! The serve loop's services, for a handler that a test calls.

use core::cell::{Cell, RefCell, UnsafeCell};
use core::{ptr, slice};
use std::string::{String, ToString};
use std::{boxed::Box, vec::Vec};

use crate::abi::{EVENT_KIND, PARTIAL_BYTES, SERVICES, Services};
use crate::handler::log::LogLine;
use crate::handler::primitives::layers::catch_up;
use crate::handler::program::PlanOf;
use crate::handler::{Handlers, Level, Message};

const NO_STEPS: &str = "a thread that stands for every block writes the cells itself";

/// `len` zeroed messages, which never pass through the stack.
pub fn zeroed_slice<T: Message>(len: usize) -> Box<[T]> {
    // SAFETY: zeros are a valid message.
    unsafe { Box::new_zeroed_slice(len).assume_init() }
}

/// All that a context can reach.
pub struct Lane<P: Handlers> {
    pub index: u32,
    pub max_message_bytes: usize,
    pub stop_after: Option<u64>,
    pub params: Box<[P::Params]>,
    pub shards: Box<[P::Shard]>,
    /// As a runtime would upload them, and how many sets there have been.
    pub weights: Box<[u128]>,
    pub weights_version: u32,
    streams: Box<[u128]>,
    pub events: Vec<P::Event>,
    pub log: Vec<(Level, String)>,
}

impl<P: Handlers> Lane<P> {
    pub fn new() -> Self {
        Self {
            index: 0,
            max_message_bytes: 64 * 1024,
            stop_after: None,
            params: zeroed_slice(1),
            shards: zeroed_slice(P::GRID_BLOCKS.clamp(1, 1024)),
            weights: zeroed_slice(P::PLAN.weights_bytes().div_ceil(16)),
            weights_version: 1,
            streams: zeroed_slice(P::PLAN.stream_bytes() / 16 * P::PLAN.streams),
            events: Vec::new(),
            log: Vec::new(),
        }
    }

    /// Runs `handler` as one request, with this lane's services.
    #[track_caller]
    pub fn serve<R>(&mut self, handler: impl FnOnce() -> R) -> R {
        struct Withdraw;
        impl Drop for Withdraw {
            fn drop(&mut self) {
                SERVICES.with(Cell::take);
            }
        }

        // The outer context would get this lane's memory, whose types may differ.
        assert!(
            SERVICES.with(Cell::get).is_none(),
            "this thread has a context already: let one handler return before the next starts"
        );
        let mut scratch = std::vec![0_u128; P::PLAN.scratch_bytes().div_ceil(16)];
        let request = Request::<P> {
            index: self.index,
            max_message_bytes: self.max_message_bytes,
            stop_after: Cell::new(self.stop_after.take()),
            params: &self.params[0],
            shards: &raw mut *self.shards,
            weights: (self.weights.as_ptr().cast(), self.weights_version),
            streams: self.streams.as_mut_ptr().cast(),
            scratch: scratch.as_mut_ptr().cast(),
            partials: UnsafeCell::default(),
            events: RefCell::new(&mut self.events),
            log: RefCell::new(&mut self.log),
        };
        // SAFETY: only the lifetime changes, and `Withdraw` is dropped before `request`.
        let services = unsafe {
            core::mem::transmute::<*const (dyn Services + '_), *const dyn Services>(&request)
        };
        let _withdraw = Withdraw;
        SERVICES.with(|current| current.set(Some(services)));
        let result = handler();
        // SAFETY: the services are this program's, and the handler has returned.
        unsafe { catch_up::<P::Weights, PlanOf<P>>() };
        result
    }
}

struct Request<'a, P: Handlers> {
    index: u32,
    max_message_bytes: usize,
    stop_after: Cell<Option<u64>>,
    params: &'a P::Params,
    shards: *mut [P::Shard],
    weights: (*const u8, u32),
    streams: *mut u8,
    scratch: *mut u8,
    partials: UnsafeCell<[u128; PARTIAL_BYTES / 16]>,
    events: RefCell<&'a mut Vec<P::Event>>,
    log: RefCell<&'a mut Vec<(Level, String)>>,
}

// One thread does the work of every thread and block, so there is nothing to wait for or exchange.
impl<P: Handlers> Services for Request<'_, P> {
    unsafe fn state(&self) -> *mut u8 {
        unreachable!("a fixture passes the state itself")
    }

    unsafe fn params(&self) -> *const u8 {
        ptr::from_ref(self.params).cast()
    }

    unsafe fn scratch(&self) -> *mut u8 {
        self.scratch
    }

    unsafe fn shard(&self, rank: u32) -> *mut u8 {
        let first = self.shards.cast::<P::Shard>();
        first.wrapping_add(rank as usize).cast()
    }

    unsafe fn partials(&self) -> *mut u8 {
        self.partials.get().cast()
    }

    /// A test's reply goes to its own vector, so this only says whether it fits.
    unsafe fn output(&self, len: u32) -> *mut u8 {
        match len < u32::MAX && len as usize <= self.max_message_bytes {
            true => ptr::dangling_mut::<u128>().cast(),
            false => ptr::null_mut(),
        }
    }

    unsafe fn destination(&self) -> *mut u8 {
        ptr::null_mut()
    }

    unsafe fn weights(&self) -> *const u8 {
        self.weights.0
    }

    unsafe fn weights_version(&self) -> u32 {
        self.weights.1
    }

    unsafe fn cache_bytes(&self) -> u32 {
        0
    }

    unsafe fn streams(&self) -> *mut u8 {
        self.streams
    }

    unsafe fn lane(&self) -> u32 {
        self.index
    }

    unsafe fn rank(&self) -> u32 {
        0
    }

    unsafe fn ranks(&self) -> u32 {
        self.shards.len() as u32
    }

    unsafe fn sync(&self) {}

    unsafe fn should_stop(&self) -> u32 {
        let left = self.stop_after.get();
        self.stop_after.set(left.map(|left| left.saturating_sub(1)));
        u32::from(left == Some(0))
    }

    unsafe fn emit(&self, kind: u32, data: *const u8, len: u32) {
        if kind == EVENT_KIND {
            // SAFETY: a context of `P` emits only its events.
            let event = unsafe { data.cast::<P::Event>().read_unaligned() };
            return self.events.borrow_mut().push(event);
        }
        // SAFETY: the handler passes `len` readable bytes.
        let line = LogLine::new(kind, unsafe { slice::from_raw_parts(data, len as usize) });
        self.log.borrow_mut().push((line.level(), line.to_string()));
    }

    unsafe fn emit_small(&self, kind: u32, len: u32, a: u64, b: u64, c: u64, d: u64) {
        // SAFETY: the handler passes no more than these bytes.
        unsafe { self.emit(kind, [a, b, c, d].as_ptr().cast(), len) }
    }

    unsafe fn exchange(&self, _: *mut u8, _: u32, _: u32, failure: u64) -> u64 {
        failure
    }

    unsafe fn exchange_any(&self, _: *mut u8, _: u64, _: u64, failure: u64) -> u64 {
        failure
    }

    unsafe fn exchange_target(&self, _: u64, _: u32, _: u32, _: u32) -> *mut u8 {
        unreachable!("{NO_STEPS}")
    }

    unsafe fn exchange_tag(&self) -> u64 {
        unreachable!("{NO_STEPS}")
    }

    unsafe fn exchange_send(&self, _: *mut u8, _: u64, _: u64) {
        unreachable!("{NO_STEPS}")
    }

    unsafe fn exchange_receive(&self, _: u64, _: u32, _: u32, _: u32) {
        unreachable!("{NO_STEPS}")
    }

    unsafe fn reply(&self, _: u32) -> u32 {
        unreachable!("a fixture's test has the output itself")
    }

    unsafe fn panic(&self, _: *const u8, _: u32, _: u32) {
        unreachable!("a panic on the CPU unwinds")
    }
}
