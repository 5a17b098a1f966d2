//! Shares work among threads, and hands back the results in order.

use std::{
    sync::{Mutex, mpsc},
    thread,
};

use crate::Error;

/// Calls `work` for each item on other threads, and `take` with each result on this one, while later items are
/// still being worked on. Only a few results for each thread wait at a time. An error from `take` stops the rest.
pub fn in_order<T, R: Send>(
    threads: usize,
    items: impl Iterator<Item = T> + Send,
    work: impl Fn(T) -> R + Sync,
    take: impl FnMut(R) -> Result<(), Error>,
) -> Result<(), Error> {
    let items = &Mutex::new(items);
    let work = &work;
    let threads = threads.max(1);
    thread::scope(|scope| {
        let (queue, receivers) = mpsc::sync_channel(2 * threads + 16);
        for queue in vec![queue; threads] {
            let worker = move || loop {
                let (result, receiver) = mpsc::sync_channel(1);
                // An item takes its place in the queue under the lock, which is what keeps the order.
                let mut items = items.lock().ok()?;
                let item = items.next()?;
                queue.send(receiver).ok()?;
                drop(items);
                result.send(work(item)).ok()?;
            };
            thread::Builder::new().spawn_scoped::<_, Option<()>>(scope, worker).map_err(Error::Spawn)?;
        }
        receivers.into_iter().map_while(|receiver| receiver.recv().ok()).try_for_each(take)
    })
}
