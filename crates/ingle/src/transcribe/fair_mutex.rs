//! A FIFO mutex whose waiters can cancel. A plain one lets its holder with_lock it straight back.

use std::{
    collections::VecDeque,
    sync::{Condvar, Mutex, PoisonError},
    thread::{self, ThreadId},
    time::Duration,
};

use crate::lock;

/// How often a waiter checks whether it is cancelled.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

pub struct FairMutex<T> {
    value: Mutex<T>,
    /// The threads that have asked for the lock, in order. The first holds it.
    queue: Mutex<VecDeque<ThreadId>>,
    moved: Condvar,
}

/// A place in the queue, which is left even in a panic.
struct Ticket<'a, T> {
    mutex: &'a FairMutex<T>,
    thread: ThreadId,
}

impl<T> Drop for Ticket<'_, T> {
    fn drop(&mut self) {
        lock(&self.mutex.queue).retain(|&other| other != self.thread);
        self.mutex.moved.notify_all();
    }
}

impl<T> FairMutex<T> {
    pub fn new(value: T) -> Self {
        Self { value: Mutex::new(value), queue: Mutex::default(), moved: Condvar::new() }
    }

    /// Runs `work` under the lock, after all earlier waiters, unless this thread `is_cancelled` first.
    pub fn with_lock<R>(&self, is_cancelled: impl Fn() -> bool, work: impl FnOnce(&mut T) -> R) -> Option<R> {
        let ticket = Ticket { mutex: self, thread: thread::current().id() };
        let mut queue = lock(&self.queue);
        queue.push_back(ticket.thread);
        while queue.front() != Some(&ticket.thread) {
            if is_cancelled() {
                return None;
            }
            queue = self.moved.wait_timeout(queue, POLL_INTERVAL).unwrap_or_else(PoisonError::into_inner).0;
        }
        drop(queue);
        Some(work(&mut lock(&self.value)))
    }
}

#[test]
fn a_holder_that_locks_again_goes_after_the_waiters_and_a_cancelled_waiter_leaves() {
    let mutex = FairMutex::new(Vec::new());
    thread::scope(|scope| {
        let mutex = &mutex;
        let hold = |_: &mut Vec<usize>| {
            assert_eq!(scope.spawn(|| mutex.with_lock(|| true, |order| order.push(9))).join().unwrap(), None);
            for waiter in 1..=3 {
                scope.spawn(move || mutex.with_lock(|| false, |order| order.push(waiter)));
                while lock(&mutex.queue).len() <= waiter {
                    thread::yield_now();
                }
            }
        };
        mutex.with_lock(|| false, hold);
        mutex.with_lock(|| false, |order| order.push(4));
    });
    assert_eq!(*lock(&mutex.value), [1, 2, 3, 4]);
}
