//! One connection to Envoy's redis_proxy, and the calls that are open on it.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::path::Path;
use std::time::Duration;

use mio::net::UnixStream;
use mio::{Interest, Registry, Token};

use super::abi;
use crate::id::CallId;
use crate::store::redis::resp::{self, ParseError};
use crate::store::redis::{Call, Cause, Failure};

const MAX_REPLY_BYTES: usize = 32 << 20;
/// redis_proxy answers it by itself.
const PING: &[u8] = b"*1\r\n$4\r\nPING\r\n";

/// A call that awaits its replies. Its times are on the steady clock.
#[derive(Clone, Copy)]
pub struct SentCall {
    pub id: CallId,
    pub queries: usize,
    pub sent: Duration,
    deadline: Duration,
}

/// Gets each call's replies, or its failure, exactly once.
pub type Deliver<'a> = &'a mut dyn FnMut(SentCall, Result<&[u8], &Failure>);

struct Awaited {
    /// Unset if nobody wants the replies.
    call: Option<SentCall>,
    replies_left: usize,
}

pub struct Connection {
    socket: UnixStream,
    pub token: Token,
    /// What the socket had no room for.
    unwritten: VecDeque<u8>,
    awaits_room: bool,
    last_write: Duration,
    /// Since the last call.
    pings: usize,
    awaited: VecDeque<Awaited>,
    input: Vec<u8>,
    /// How much of `input` is whole replies to the first that is awaited.
    counted: usize,
}

impl Connection {
    pub fn open(path: &Path, registry: &Registry, token: Token) -> io::Result<Self> {
        let mut socket = UnixStream::connect(path)?;
        registry.register(&mut socket, token, Interest::READABLE)?;
        let (unwritten, awaits_room, last_write, pings, awaited, input, counted) =
            Default::default();
        Ok(Self {
            socket,
            token,
            unwritten,
            awaits_room,
            last_write,
            pings,
            awaited,
            input,
            counted,
        })
    }

    pub fn is_idle(&self) -> bool {
        self.awaited.is_empty()
    }

    /// When the first of its calls is given up. Nothing if it has none.
    pub fn deadline(&self) -> Option<Duration> {
        self.awaited.iter().filter_map(|it| Some(it.call?.deadline)).min()
    }

    /// If this fails, nothing was sent.
    pub fn send(&mut self, call: &Call, registry: &Registry, now: Duration) -> io::Result<()> {
        let deadline = now + Duration::from_millis(call.timeout.0);
        let sent = SentCall { id: call.id, queries: call.queries, sent: now, deadline };
        self.pings = 0;
        self.write(
            &call.body,
            Awaited { call: Some(sent), replies_left: call.commands },
            registry,
            now,
        )
    }

    fn write(
        &mut self,
        bytes: &[u8],
        awaited: Awaited,
        registry: &Registry,
        now: Duration,
    ) -> io::Result<()> {
        let written = match self.unwritten.is_empty() {
            true => without_blocking(self.socket.write(bytes))?.unwrap_or(0),
            false => 0,
        };
        self.unwritten.extend(bytes.get(written..).unwrap_or_default());
        self.awaited.push_back(awaited);
        self.last_write = now;
        self.watch_for_room(registry);
        Ok(())
    }

    /// Only while that is needed, since there is more room after each of the other end's reads.
    fn watch_for_room(&mut self, registry: &Registry) {
        let awaits_room = !self.unwritten.is_empty();
        if std::mem::replace(&mut self.awaits_room, awaits_room) != awaits_room {
            let room = if awaits_room { Interest::WRITABLE } else { Interest::READABLE };
            // Without it the call times out.
            let _ = registry.reregister(&mut self.socket, self.token, Interest::READABLE | room);
        }
    }

    /// Writes and reads all that it can. If this fails, the connection is of no more use.
    pub fn exchange(&mut self, registry: &Registry, deliver: Deliver) -> io::Result<()> {
        while !self.unwritten.is_empty()
            && let Some(written) =
                without_blocking(self.socket.write(self.unwritten.as_slices().0))?
        {
            self.unwritten.drain(..written);
        }
        self.watch_for_room(registry);
        let limit = (MAX_REPLY_BYTES - self.input.len()) as u64;
        let read = without_blocking((&self.socket).take(limit).read_to_end(&mut self.input));
        self.deliver_replies(deliver)?;
        match read? {
            Some(_) => Err(io::Error::other("it was closed, or its replies are too large")),
            None => Ok(()),
        }
    }

    fn deliver_replies(&mut self, deliver: Deliver) -> io::Result<()> {
        while let Some(awaited) = self.awaited.front_mut() {
            match resp::parse(self.input.get(self.counted..).unwrap_or_default()) {
                Ok((_, rest)) => self.counted = self.input.len() - rest.len(),
                Err(ParseError::Incomplete) => return Ok(()),
                Err(error) => return Err(io::Error::other(error)),
            }
            awaited.replies_left = awaited.replies_left.saturating_sub(1);
            if let Some(Awaited { call, .. }) = self.awaited.pop_front_if(|it| it.replies_left == 0)
            {
                let replies = self.input.drain(..std::mem::take(&mut self.counted));
                call.into_iter().for_each(|call| deliver(call, Ok(replies.as_slice())));
            }
        }
        self.input.shrink_to(16 << 10);
        if self.input.is_empty() { Ok(()) } else { Err(io::Error::other("a reply has no command")) }
    }

    /// Fails the calls whose time is over. Returns whether there were any.
    pub fn time_out(&mut self, now: Duration, deliver: Deliver) -> bool {
        let calls =
            self.awaited.iter_mut().filter_map(|it| it.call.take_if(|it| it.deadline <= now));
        let fail =
            |call| deliver(call, Err(&Failure::new(Cause::Timeout, "redis_proxy gave no reply")));
        calls.map(fail).count() > 0
    }

    pub fn fail(&mut self, error: &io::Error, deliver: Deliver) {
        let detail = format!("a connection to redis_proxy broke: {error}");
        let calls = self.awaited.drain(..).filter_map(|awaited| awaited.call);
        calls.for_each(|call| deliver(call, Err(&Failure::new(Cause::Transport, &detail))));
    }

    /// Whether the worker at the other end has left a write unread for this long. While a call is slow,
    /// this writes it a PING from time to time, up to `most_pings`, so that there is something to read.
    pub fn is_neglected(
        &mut self,
        patience: Duration,
        most_pings: usize,
        registry: &Registry,
        now: Duration,
    ) -> bool {
        if self.pings > most_pings || now < self.last_write + patience || self.deadline().is_none()
        {
            return false;
        }
        let is_neglected = abi::has_unread_output(self.socket.as_fd());
        if !is_neglected {
            self.pings += 1;
            // The next read shows a connection that has broken.
            let _ = self.write(PING, Awaited { call: None, replies_left: 1 }, registry, now);
        }
        is_neglected
    }
}

fn without_blocking<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        result => result.map(Some),
    }
}
