//! How much more memory the machine, the process's container and its `ulimit`s allow.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use sysinfo::System;

/// The bytes of all [`GpuShare`]s.
static HELD_BY_GPUS: AtomicUsize = AtomicUsize::new(0);

/// Host memory that an integrated GPU's driver holds for this process.
pub struct GpuShare(usize);

impl GpuShare {
    pub fn new(bytes: usize) -> Self {
        HELD_BY_GPUS.fetch_add(bytes, Relaxed);
        Self(bytes)
    }
}

impl Drop for GpuShare {
    fn drop(&mut self) {
        HELD_BY_GPUS.fetch_sub(self.0, Relaxed);
    }
}

/// The bytes that are free under each kind of limit. One that is unknown or absent is `usize::MAX`.
#[derive(Clone, Copy)]
pub struct Free {
    /// What the machine can give without swapping. The user's other programs draw on it too.
    pub machine: usize,
    /// What is left under the tightest of the process's own limits: its cgroup, `ulimit -v` and `ulimit -d`.
    pub process: usize,
}

impl Free {
    pub fn now() -> Self {
        let mut system = System::new();
        system.refresh_memory();
        let machine = match system.total_memory() {
            // A sandbox may hide /proc/meminfo.
            0 => u64::MAX,
            // macOS fills its memory with what it can compress, and so reports little as available.
            total if cfg!(target_os = "macos") => total / 4 * 3,
            _ => system.available_memory(),
        };
        #[cfg(target_os = "linux")]
        let process = crate::linux::free_under_limits().unwrap_or(u64::MAX);
        #[cfg(not(target_os = "linux"))]
        let process = u64::MAX;
        let [machine, process] = [machine, process].map(|bytes| usize::try_from(bytes).unwrap_or(usize::MAX));
        Self { machine, process }.beside_gpus(HELD_BY_GPUS.load(Relaxed), cfg!(target_os = "macos"))
    }

    /// Takes what GPUs hold off the readings that miss it. A cgroup does not count it as the process's own, and the
    /// machine's reading `is_fixed` on macOS.
    fn beside_gpus(self, held: usize, is_fixed: bool) -> Self {
        let less = |bytes: usize| if bytes == usize::MAX { bytes } else { bytes.saturating_sub(held) };
        Self { machine: if is_fixed { less(self.machine) } else { self.machine }, process: less(self.process) }
    }

    pub fn least(self) -> usize {
        self.machine.min(self.process)
    }
}

/// The bytes that the process can take now, without swapping and within its limits.
pub fn available() -> usize {
    Free::now().least()
}

/// The bytes that the process could take within its limits if the machine ran nothing else.
pub fn installed() -> usize {
    let mut system = System::new();
    system.refresh_memory();
    let machine = usize::try_from(system.total_memory()).ok().filter(|&bytes| bytes > 0);
    machine.unwrap_or(usize::MAX).min(Free::now().process)
}

/// Keeps glibc from spending a `ulimit -v` on arenas, each of which takes 64 MiB of addresses for a thread, and from
/// keeping large blocks once they are freed. A program calls it before it starts threads.
pub fn fit_allocator_to_limits() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    if crate::linux::free_under_ulimits().is_some() {
        // SAFETY: these only set numbers in the allocator, under that allocator's lock.
        unsafe {
            libc::mallopt(libc::M_ARENA_MAX, 2);
            libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
        }
    }
}

#[test]
fn what_a_gpu_holds_of_the_hosts_memory_is_not_free_and_is_taken_off_only_once() {
    let least = |machine, process, is_fixed| Free { machine, process }.beside_gpus(9, is_fixed).least();
    assert_eq!([least(12, usize::MAX, true), least(3, usize::MAX, false), least(90, 10, false)], [3, 3, 1]);

    let [host, discrete] = [crate::Budget::host(), crate::Budget::new(100)].map(|budget| budget.lease());
    host.charge_for_gpu(7);
    discrete.charge_for_gpu(50);
    assert_eq!([HELD_BY_GPUS.load(Relaxed), discrete.budget().left()], [7, 50]);
    drop(host);
    assert_eq!(HELD_BY_GPUS.load(Relaxed), 0);
}
