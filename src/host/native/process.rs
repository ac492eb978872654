//! What all configurations in one Envoy share. It lasts as long as any of them.

use std::io;
use std::sync::{Arc, Mutex, Weak};
use std::thread::JoinHandle;
use std::time::Duration;

use super::buckets::Buckets;
use super::clock::{random, steady_time};
use super::lock::lock;
use super::worker::Worker;

/// For this long the end of the last configuration waits for the refunds that are still on their way.
const GRACE: Duration = Duration::from_millis(250);

pub struct Process {
    pub workers: Vec<Arc<Worker>>,
    pub buckets: Buckets,
    threads: Vec<JoinHandle<()>>,
}

impl Process {
    /// The arguments count only for the first configuration.
    pub fn get(workers: usize, memory_bytes: u64) -> io::Result<Arc<Self>> {
        static CURRENT: Mutex<Weak<Process>> = Mutex::new(Weak::new());
        let mut current = lock(&CURRENT);
        if let Some(process) = current.upgrade() {
            return Ok(process);
        }
        let buckets = Buckets::new(memory_bytes, random());
        let mut process = Self { workers: Vec::new(), buckets, threads: Vec::new() };
        for _ in 0..workers {
            let (worker, thread) = Worker::start(workers)?;
            process.workers.push(worker);
            process.threads.push(thread);
        }
        let process = Arc::new(process);
        *current = Arc::downgrade(&process);
        Ok(process)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let at_the_latest = steady_time() + GRACE;
        self.workers.iter().for_each(|worker| worker.stop(at_the_latest));
        self.threads.drain(..).for_each(|thread| _ = thread.join());
    }
}
