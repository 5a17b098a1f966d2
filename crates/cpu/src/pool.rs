//! A persistent, work-stealing pool of threads that share out numbered tasks.
//!
//! Each thread starts on an equal run of neighbouring tasks, so that it reads memory in order, and then takes from
//! the others' runs, so that a slow core does less. A job is over when its tasks are, not when every thread has
//! turned up, so a thread without a core holds up nobody unless it is in the middle of a task.

use std::{
    ops::Range,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, Ordering::*},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use crate::memory::Disjoint;

/// How long an idle worker keeps looking for work before it sleeps: longer than the pause between two steps.
const SPIN_TIME: Duration = Duration::from_millis(2);
/// Spins between two offers of the core to other threads.
const SPINS: u32 = 256;

/// The work of a job, which is called with a range of tasks and the thread's index.
type Job<'a> = &'a (dyn Fn(Range<usize>, usize) + Sync);

/// A number with cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
struct CachePadded(AtomicU64);

/// The tasks of one thread that nobody has claimed: the first in the low half, and the end in the high one.
#[derive(Default)]
#[repr(align(128))]
struct Queue(AtomicU64);

impl Queue {
    /// Claims a third of the tasks that are left: from the front for the owner, and from the back for a thief.
    fn claim(&self, is_owner: bool) -> Option<Range<usize>> {
        let mut claimed = 0..0;
        let take = |both: u64| {
            let first = both & 0xffff_ffff;
            let end = both >> 32;
            let count = (end - first).div_ceil(3);
            claimed = if is_owner { first..first + count } else { end - count..end };
            if count == 0 {
                return None;
            }
            Some(if is_owner { both + count } else { both - (count << 32) })
        };
        self.0.fetch_update(Acquire, Relaxed, take).ok()?;
        Some(claimed.start as usize..claimed.end as usize)
    }
}

#[derive(Default)]
#[repr(align(128))]
struct Shared {
    /// Counts the jobs.
    started: AtomicUsize,
    job: AtomicPtr<()>,
    queues: Box<[Queue]>,
    sleepers: AtomicUsize,
    panicked: AtomicBool,
    closing: AtomicBool,
    /// Tasks not yet reported done. While there are any, `job` is alive.
    unfinished: CachePadded,
}

pub struct Pool {
    shared: Arc<Shared>,
    workers: Vec<JoinHandle<()>>,
}

impl Pool {
    /// Starts a pool. The calling thread counts as one of `threads`.
    pub fn new(threads: usize) -> std::io::Result<Self> {
        let shared = Shared { queues: (0..threads).map(|_| Queue::default()).collect(), ..Shared::default() };
        let mut pool = Self { shared: Arc::new(shared), workers: Vec::new() };
        for index in 1..threads {
            let shared = pool.shared.clone();
            let builder = thread::Builder::new().name(format!("ingle-{index}"));
            pool.workers.push(builder.spawn(move || shared.serve(index))?);
        }
        Ok(pool)
    }

    pub fn threads(&self) -> usize {
        self.workers.len() + 1
    }

    /// Calls `work` with ranges that cover `0..tasks` once.
    pub fn share(&mut self, tasks: usize, work: impl Fn(Range<usize>) + Sync) {
        self.run(tasks, &|tasks, _| work(tasks));
    }

    /// Calls `work` with ranges that cover `0..tasks` once, and with the one of `scratch` that is its thread's own.
    pub fn share_with<T: Send + Sync>(
        &mut self,
        scratch: &mut [T],
        tasks: usize,
        work: impl Fn(Range<usize>, &mut T) + Sync,
    ) {
        let scratch = Disjoint::new(scratch);
        // SAFETY: each thread has a number of its own, and makes one call at a time.
        self.run(tasks, &|tasks, thread| work(tasks, unsafe { &mut scratch.part(thread, 1)[0] }));
    }

    fn run(&mut self, tasks: usize, work: Job) {
        if tasks <= 1 || self.workers.is_empty() {
            return work(0..tasks, 0);
        }
        let shared = &*self.shared;
        let threads = self.threads() as u64;
        let tasks = u64::from(u32::try_from(tasks).expect("no memory holds that many rows"));
        shared.job.store((&raw const work).cast_mut().cast(), Relaxed);
        shared.unfinished.0.store(tasks, Relaxed);
        for (thread, queue) in (0..).zip(&shared.queues) {
            let [first, end] = [thread, thread + 1].map(|thread| (tasks * thread).div_ceil(threads));
            queue.0.store(end << 32 | first, Release);
        }
        shared.started.fetch_add(1, SeqCst);
        if shared.sleepers.load(SeqCst) > 0 {
            self.workers.iter().for_each(|worker| worker.thread().unpark());
        }
        shared.work_and_steal(0);
        while !spin_until(|| shared.unfinished.0.load(Acquire) == 0) {}
        assert!(!shared.panicked.swap(false, Relaxed), "a task panicked");
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.closing.store(true, SeqCst);
        for worker in self.workers.drain(..) {
            worker.thread().unpark();
            _ = worker.join();
        }
    }
}

/// Locks `mutex` even if it is poisoned. Nothing behind this crate's locks is left in a bad state by a panic.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Spins briefly, and offers the core to others if `ready` still does not hold.
fn spin_until(ready: impl Fn() -> bool) -> bool {
    for _ in 0..SPINS {
        if ready() {
            return true;
        }
        std::hint::spin_loop();
    }
    thread::yield_now();
    false
}

impl Shared {
    fn serve(&self, thread: usize) {
        let mut seen = 0;
        let mut idle_since = None;
        while !self.closing.load(SeqCst) {
            if spin_until(|| self.started.load(Relaxed) != seen) {
                seen = self.started.load(Acquire);
                idle_since = None;
                self.work_and_steal(thread);
            } else if idle_since.get_or_insert_with(Instant::now).elapsed() > SPIN_TIME {
                self.sleepers.fetch_add(1, SeqCst);
                if self.started.load(SeqCst) == seen {
                    thread::park();
                }
                self.sleepers.fetch_sub(1, SeqCst);
                idle_since = None;
            }
        }
    }

    fn work_and_steal(&self, thread: usize) {
        let mut finished = 0;
        for owner in (thread..self.queues.len()).chain(0..thread) {
            while let Some(tasks) = self.queues[owner].claim(owner == thread) {
                // SAFETY: `run` keeps the job alive until the tasks just claimed are reported below.
                let job = unsafe { *self.job.load(Relaxed).cast::<Job>() };
                finished += tasks.len() as u64;
                if catch_unwind(AssertUnwindSafe(|| job(tasks, thread))).is_err() {
                    self.panicked.store(true, Relaxed);
                }
            }
        }
        if finished > 0 {
            self.unfinished.0.fetch_sub(finished, Release);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_task_runs_once_with_more_threads_than_cores() {
        let mut pool = Pool::new(16).unwrap();
        for tasks in 0..300 {
            let runs: Vec<_> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
            pool.share(tasks, |range| runs[range].iter().for_each(|count| _ = count.fetch_add(1, Relaxed)));
            assert!(runs.iter().all(|count| count.load(Relaxed) == 1));
        }
    }

    #[test]
    fn the_others_take_over_from_a_thread_that_is_held_up() {
        let mut pool = Pool::new(2).unwrap();
        let done = AtomicUsize::new(0);
        pool.share(600, |range| {
            assert!(range.len() <= 100);
            done.fetch_add(range.len(), Relaxed);
            while range.start == 0 && done.load(Relaxed) < 600 {
                thread::yield_now();
            }
        });
    }

    #[test]
    fn sleeping_workers_wake_for_a_job() {
        let mut pool = Pool::new(2).unwrap();
        while pool.shared.sleepers.load(SeqCst) == 0 {
            thread::sleep(SPIN_TIME);
        }
        let both = std::sync::Barrier::new(2);
        pool.share(2, |range| assert!(range.len() == 1 && (both.wait(), true).1));
    }

    #[test]
    fn a_panic_reaches_the_caller_and_the_pool_goes_on() {
        let mut pool = Pool::new(3).unwrap();
        assert!(catch_unwind(AssertUnwindSafe(|| pool.share(9, |range| assert!(!range.contains(&7))))).is_err());
        let done = AtomicUsize::new(0);
        pool.share(9, |range| _ = done.fetch_add(range.len(), Relaxed));
        assert_eq!(done.into_inner(), 9);
    }
}
