//! What becomes of the calls that the engine has made.

use super::Host;
use crate::id::CallId;
use crate::store::redis::{Call, Cause, Failure};
use crate::testing::send;

impl Host {
    /// The turn of the event loop goes on.
    pub fn reply_in_turn(&mut self, call: CallId, replies: Result<&[u8], &Failure>) {
        self.engine.on_reply(call, replies, self.now);
    }

    pub fn reply(&mut self, call: CallId, replies: Result<&[u8], &Failure>) {
        self.reply_in_turn(call, replies);
        self.run();
    }

    #[track_caller]
    pub fn call(&mut self) -> Call {
        self.calls.pop_front().expect("no call was made")
    }

    pub fn complete(&mut self, call: Call) {
        let replies = send(&call, self.redis.port);
        self.reply(call.id, Ok(&replies));
    }

    /// Envoy answers each command with this error, and Redis runs none.
    pub fn refuse(&mut self, call: Call, error: &str) {
        let replies = format!("-{error}\r\n").repeat(call.commands);
        self.reply(call.id, Ok(replies.as_ref()));
    }

    pub fn time_out(&mut self, call: Call) {
        self.reply(call.id, Err(&Failure::new(Cause::Timeout, "")));
    }

    pub fn serve(&mut self) {
        while let Some(call) = self.calls.pop_front() {
            self.complete(call);
        }
    }

    /// Redis answers all that it is asked for a second.
    pub fn recover(&mut self) {
        for _ in 0..200 {
            self.serve();
            self.pass(5);
        }
    }

    /// Envoy answers every call with this error, until no more are made.
    pub fn refuse_all(&mut self, error: &str) {
        while let Some(call) = self.calls.pop_front() {
            self.refuse(call, error);
        }
    }

    /// Redis answers the calls that are out, and the engine gets one run for all of them.
    pub fn serve_for_one_run(&mut self) {
        for call in std::mem::take(&mut self.calls) {
            self.reply_in_turn(call.id, Ok(&send(&call, self.redis.port)));
        }
        let effects = self.engine.run(&self.paused, self.now);
        self.apply(effects);
    }
}
