//! One of Envoy's workers, and the module's thread that waits on its behalf.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use mio::{Events, Poll, Waker};

use super::abi::Confined;
use super::clock::steady_time;
use super::pool::NO_CONNECTION;
use super::worker_state::WorkerState;

pub struct Worker {
    state: Confined<WorkerState>,
    waker: Arc<Waker>,
    /// When its thread ends, if the engines have not all retired before.
    stops_at: OnceLock<Duration>,
}

impl Worker {
    /// `workers` is how many Envoy has.
    pub fn start(workers: usize) -> io::Result<(Arc<Self>, JoinHandle<()>)> {
        let poll = Poll::new()?;
        let waker = Arc::new(Waker::new(poll.registry(), NO_CONNECTION)?);
        let registry = poll.registry().try_clone()?;
        let state = Confined::new(|| WorkerState::new(registry, waker.clone(), workers));
        let worker = Arc::new(Self { state, waker, stops_at: OnceLock::new() });
        let its_worker = worker.clone();
        let thread = thread::Builder::new().name("slidegate".to_owned());
        Ok((worker, thread.spawn(move || its_worker.wait_and_attend(poll))?))
    }

    /// `act` must not resume or answer a stream, since the hooks that this runs would wait for the lock.
    pub fn with<R: Send>(&self, act: impl FnOnce(&mut WorkerState) -> R + Send) -> R {
        self.state.with(|state, has_panicked| {
            has_panicked.then(|| state.start_afresh());
            act(state)
        })
    }

    pub fn stop(&self, at_the_latest: Duration) {
        self.stops_at.get_or_init(|| at_the_latest);
        let _ = self.waker.wake();
    }

    fn wait_and_attend(&self, mut poll: Poll) {
        let mut events = Events::with_capacity(256);
        loop {
            let ready = Vec::from_iter(
                events.iter().map(|it| it.token()).filter(|it| *it != NO_CONNECTION),
            );
            let attend = |state: &mut WorkerState| {
                (state.attend(ready.into_iter()), state.limiters.is_empty())
            };
            let attended = catch_unwind(AssertUnwindSafe(|| self.with(attend)));
            let (alarm, is_idle) = attended.unwrap_or((Some(Duration::ZERO), false));
            let (now, stops_at) = (steady_time(), self.stops_at.get().copied());
            if stops_at.is_some_and(|time| is_idle || time <= now) {
                return;
            }
            let timeout =
                alarm.into_iter().chain(stops_at).min().map(|time| time.saturating_sub(now));
            // It fails only when a signal interrupts it.
            let _ = poll.poll(&mut events, timeout);
        }
    }
}
