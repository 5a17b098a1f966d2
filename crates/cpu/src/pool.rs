//! A persistent pool of threads that share out numbered tasks.
//!
//! A job is over when its tasks are, not when every thread has turned up, so a thread without a core holds up nobody
//! unless it is in the middle of a task.

use std::{
    ops::Range,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering::*},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

/// How long an idle worker keeps looking for work before it sleeps: longer than the pause between two steps.
const PATIENCE: Duration = Duration::from_millis(2);
/// Spins between two offers of the core to other threads.
const SPINS: u32 = 256;

struct Job<'a> {
    tasks: usize,
    work: &'a (dyn Fn(Range<usize>, usize) + Sync),
}

#[derive(Default)]
#[repr(align(128))]
struct Shared {
    /// Tasks that nobody has claimed.
    unclaimed: AtomicUsize,
    /// Tasks not yet reported done. While there are any, `job` is alive.
    unfinished: AtomicUsize,
    job: AtomicPtr<()>,
    sleepers: AtomicUsize,
    panicked: AtomicBool,
    closing: AtomicBool,
}

pub struct Pool {
    shared: Arc<Shared>,
    workers: Vec<JoinHandle<()>>,
}

impl Pool {
    /// The calling thread counts as one of `threads`.
    pub fn new(threads: usize) -> std::io::Result<Self> {
        let mut pool = Self { shared: Arc::default(), workers: Vec::new() };
        for index in 1..threads {
            let shared = pool.shared.clone();
            let builder = thread::Builder::new().name(format!("ingle-{index}"));
            pool.workers.push(builder.spawn(move || shared.serve(index, threads))?);
        }
        Ok(pool)
    }

    pub fn threads(&self) -> usize {
        self.workers.len() + 1
    }

    /// Calls `work(range, thread)` with ranges that cover `0..tasks` once, long ones first.
    pub fn share(&mut self, tasks: usize, work: impl Fn(Range<usize>, usize) + Sync) {
        if tasks <= 1 || self.workers.is_empty() {
            return work(0..tasks, 0);
        }
        let (shared, job) = (&*self.shared, Job { tasks, work: &work });
        shared.job.store((&raw const job).cast_mut().cast(), Relaxed);
        shared.unfinished.store(tasks, Relaxed);
        shared.unclaimed.store(tasks, SeqCst);
        if shared.sleepers.load(SeqCst) > 0 {
            self.workers.iter().for_each(|worker| worker.thread().unpark());
        }
        shared.help(0, self.threads());
        while !spin_until(|| shared.unfinished.load(Acquire) == 0) {}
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

/// Nothing behind this crate's locks is left in a bad state by a panic.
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
    fn serve(&self, thread: usize, threads: usize) {
        let mut idle_since = None;
        while !self.closing.load(SeqCst) {
            if spin_until(|| self.unclaimed.load(Relaxed) > 0) {
                self.help(thread, threads);
                idle_since = None;
            } else if idle_since.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
                self.sleepers.fetch_add(1, SeqCst);
                if self.unclaimed.load(SeqCst) == 0 {
                    thread::park();
                }
                self.sleepers.fetch_sub(1, SeqCst);
                idle_since = None;
            }
        }
    }

    fn help(&self, thread: usize, threads: usize) {
        let portion = |left: usize| left.div_ceil(2 * threads);
        let mut finished = 0;
        while let Ok(left) =
            self.unclaimed.fetch_update(Acquire, Relaxed, |left| (left > 0).then(|| left - portion(left)))
        {
            // SAFETY: `share` keeps the job alive until the tasks just claimed are reported below.
            let job = unsafe { &*self.job.load(Relaxed).cast::<Job>() };
            let first = job.tasks - left;
            if catch_unwind(AssertUnwindSafe(|| (job.work)(first..first + portion(left), thread))).is_err() {
                self.panicked.store(true, Relaxed);
            }
            finished += portion(left);
        }
        if finished > 0 {
            self.unfinished.fetch_sub(finished, Release);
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
            pool.share(tasks, |range, _| runs[range].iter().for_each(|count| _ = count.fetch_add(1, Relaxed)));
            assert!(runs.iter().all(|count| count.load(Relaxed) == 1));
        }
    }

    #[test]
    fn sleeping_workers_wake_for_a_job() {
        let mut pool = Pool::new(2).unwrap();
        while pool.shared.sleepers.load(SeqCst) == 0 {
            thread::sleep(PATIENCE);
        }
        let both = std::sync::Barrier::new(2);
        pool.share(2, |range, _| assert!(range.len() == 1 && (both.wait(), true).1));
    }

    #[test]
    fn a_panic_reaches_the_caller_and_the_pool_goes_on() {
        let mut pool = Pool::new(3).unwrap();
        assert!(catch_unwind(AssertUnwindSafe(|| pool.share(9, |range, _| assert!(!range.contains(&7))))).is_err());
        let done = AtomicUsize::new(0);
        pool.share(9, |range, _| _ = done.fetch_add(range.len(), Relaxed));
        assert_eq!(done.into_inner(), 9);
    }
}
