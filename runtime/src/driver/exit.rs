//! Outliving Vulkan's mappings at the end of the process.
//!
//! NVIDIA's library unmaps all its memory during `exit`, while other threads may still be pushing
//! requests into it. Stopping them first would take a lock around every store. So from the start
//! of the exit, a store that faults there is given ordinary memory instead.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::sync::{Mutex, OnceLock, PoisonError};
use std::{io, mem, ptr};

use crate::sync::Process;

/// The addresses of Vulkan's mappings.
type Mappings = Vec<Range<usize>>;

/// It is taken when the exit begins.
static MAPPINGS: Mutex<Option<Mappings>> = Mutex::new(Some(Vec::new()));
static WATCHED: OnceLock<Process> = OnceLock::new();
static EXIT: OnceLock<Exit> = OnceLock::new();

/// What the signal's handler needs, and can read with no lock.
struct Exit {
    mappings: Mappings,
    page_bytes: usize,
    earlier_action: libc::sigaction,
}

/// Runs `call`, which uses Vulkan and records what it maps or unmaps, unless the process is
/// exiting: Vulkan's library may be gone by then. An exit waits for it.
pub fn unless_exiting<T>(call: impl FnOnce(&mut Mappings) -> T) -> Option<T> {
    let mut mappings = MAPPINGS.lock().unwrap_or_else(PoisonError::into_inner);
    mappings.as_mut().map(call)
}

/// Call it after Vulkan's libraries have started, since what is registered last runs first at an exit.
pub fn watch() {
    WATCHED.get_or_init(Process::current);
    // SAFETY: it only keeps the function, which does nothing a second time.
    unsafe { libc::atexit(begin) };
}

extern "C" fn begin() {
    // A forked child pushes nothing, and may have inherited the lock.
    if WATCHED.get().is_none_or(|process| process.forked()) {
        return;
    }
    let mappings = (MAPPINGS.lock().unwrap_or_else(PoisonError::into_inner)).take();
    let Some(mappings) = mappings.filter(|mappings| !mappings.is_empty()) else {
        return;
    };
    // SAFETY: zeros are a valid action with an empty mask, and the handler has the signature that
    // `SA_SIGINFO` asks for.
    unsafe {
        let (mut action, mut earlier_action): (libc::sigaction, _) = mem::zeroed();
        libc::sigaction(libc::SIGSEGV, ptr::null(), &mut earlier_action);
        EXIT.get_or_init(|| Exit {
            mappings,
            page_bytes: libc::sysconf(libc::_SC_PAGESIZE) as usize,
            earlier_action,
        });
        action.sa_sigaction = on_fault as Handler as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        libc::sigaction(libc::SIGSEGV, &action, ptr::null_mut());
    }
}

type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

/// A faulting instruction runs again when this returns.
extern "C" fn on_fault(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    /// From `bits/siginfo-consts.h`: nothing is mapped at the address.
    const SEGV_MAPERR: c_int = 1;
    let Some(exit) = EXIT.get() else { return };
    let earlier = &exit.earlier_action;
    // SAFETY: the kernel passes a whole description, which with that code has an address. The
    // earlier handler has the signature that its flags say. A handler may make these system calls.
    unsafe {
        let errno = *libc::__errno_location();
        let is_mended = (*info).si_code == SEGV_MAPERR && exit.map_again((*info).si_addr().addr());
        *libc::__errno_location() = errno;
        match earlier.sa_sigaction {
            _ if is_mended => {}
            libc::SIG_DFL | libc::SIG_IGN => {
                libc::sigaction(signal, earlier, ptr::null_mut());
                libc::raise(signal);
            }
            handler if earlier.sa_flags & libc::SA_SIGINFO != 0 => {
                mem::transmute::<usize, Handler>(handler)(signal, info, context);
            }
            handler => mem::transmute::<usize, extern "C" fn(c_int)>(handler)(signal),
        }
    }
}

impl Exit {
    /// Puts ordinary memory at `address` if it was Vulkan's, and says whether there is some now.
    fn map_again(&self, address: usize) -> bool {
        let map = |start: usize, len: usize| {
            let access = libc::PROT_READ | libc::PROT_WRITE;
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE;
            let start = ptr::without_provenance_mut(start);
            // SAFETY: with that flag it replaces nothing.
            unsafe { libc::mmap(start, len, access, flags, -1, 0) != libc::MAP_FAILED }
        };
        let Some(range) = self.mappings.iter().find(|range| range.contains(&address)) else {
            return false;
        };
        // All of it if it is still free, so that nothing else moves in. Another thread may have
        // been quicker.
        map(range.start, range.len())
            || map(address - address % self.page_bytes, self.page_bytes)
            || io::Error::last_os_error().raw_os_error() == Some(libc::EEXIST)
    }
}
