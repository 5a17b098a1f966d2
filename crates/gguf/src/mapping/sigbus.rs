//! Survives the SIGBUS that a read of a mapping raises when its file has been truncated, or its disk has gone.
//!
//! The handler puts zeros in the place of the whole mapping, and notes that. Any other SIGBUS goes to the handler that
//! was there before.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Once, OnceLock};
use std::{iter, mem, ptr};

/// The addresses of one mapping. A signal handler can take no lock, so slots form a list that only grows, and are reused.
struct Slot {
    is_taken: AtomicBool,
    /// Odd while `start` and `len` are those of a live mapping. It changes with each claim and each release.
    version: AtomicUsize,
    start: AtomicUsize,
    len: AtomicUsize,
    has_faulted: AtomicBool,
    next: OnceLock<&'static Slot>,
}

impl Slot {
    const fn new() -> Self {
        Self {
            is_taken: AtomicBool::new(false),
            version: AtomicUsize::new(0),
            start: AtomicUsize::new(0),
            len: AtomicUsize::new(0),
            has_faulted: AtomicBool::new(false),
            next: OnceLock::new(),
        }
    }

    /// The start and length of its mapping, if `address` lies in that.
    fn around(&self, address: usize) -> Option<(usize, usize)> {
        let version = self.version.load(SeqCst);
        let start = self.start.load(SeqCst);
        let len = self.len.load(SeqCst);
        let is_live = version % 2 == 1 && self.version.load(SeqCst) == version;
        (is_live && (start..start + len).contains(&address)).then_some((start, len))
    }
}

static FIRST: Slot = Slot::new();
static PREVIOUS: OnceLock<libc::sigaction> = OnceLock::new();

/// Keeps reads of one mapping from killing the process. It must be dropped before the mapping is.
pub struct Guard(&'static Slot);

impl Guard {
    /// Guards `mapping`, which is a whole mapping of a file.
    pub fn over(mapping: &[u8]) -> Self {
        static INSTALL: Once = Once::new();
        INSTALL.call_once(install);
        let mut slot = &FIRST;
        while slot.is_taken.swap(true, SeqCst) {
            slot = slot.next.get_or_init(|| Box::leak(Box::new(Slot::new())));
        }
        slot.has_faulted.store(false, SeqCst);
        slot.start.store(mapping.as_ptr() as usize, SeqCst);
        slot.len.store(mapping.len(), SeqCst);
        slot.version.fetch_add(1, SeqCst);
        Self(slot)
    }

    /// Whether the mapping has been replaced by zeros.
    pub fn has_faulted(&self) -> bool {
        self.0.has_faulted.load(SeqCst)
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        self.0.version.fetch_add(1, SeqCst);
        self.0.is_taken.store(false, SeqCst);
    }
}

type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

fn install() {
    // SAFETY: zeros are a valid `sigaction`, and `handle` does only what a signal handler may.
    unsafe {
        let mut previous: libc::sigaction = mem::zeroed();
        libc::sigaction(libc::SIGBUS, ptr::null(), &mut previous);
        PREVIOUS.get_or_init(|| previous);
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = handle as Handler as usize;
        // The previous handler may be there for stack overflows, which need the alternate stack.
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        libc::sigaction(libc::SIGBUS, &action, ptr::null_mut());
    }
}

extern "C" fn handle(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the system passes valid information to a handler with `SA_SIGINFO`.
    let address = unsafe { (*info).si_addr() } as usize;
    for slot in iter::successors(Some(&FIRST), |slot| slot.next.get().copied()) {
        let Some((start, len)) = slot.around(address) else { continue };
        slot.has_faulted.store(true, SeqCst);
        let flags = libc::MAP_PRIVATE | libc::MAP_ANON | libc::MAP_FIXED;
        // SAFETY: these addresses are one read-only mapping of ours, which the interrupted read keeps alive.
        if unsafe { libc::mmap(start as *mut c_void, len, libc::PROT_READ, flags, -1, 0) } != libc::MAP_FAILED {
            return;
        }
    }
    pass_on(signal, info, context);
}

fn pass_on(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    let previous = PREVIOUS.get().filter(|previous| ![libc::SIG_DFL, libc::SIG_IGN].contains(&previous.sa_sigaction));
    // SAFETY: a handler's flags say which of the two signatures it has.
    unsafe {
        match previous {
            Some(previous) if previous.sa_flags & libc::SA_SIGINFO != 0 => {
                mem::transmute::<usize, Handler>(previous.sa_sigaction)(signal, info, context);
            }
            Some(previous) => mem::transmute::<usize, extern "C" fn(c_int)>(previous.sa_sigaction)(signal),
            None => {
                libc::signal(signal, libc::SIG_DFL);
                libc::raise(signal);
            }
        }
    }
}
