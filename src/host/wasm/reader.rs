//! The reader: a filter in front of the limiter, which shows it the bodies of requests that it has
//! paused.
//!
//! A filter that pauses on headers gets no body. Envoy has a switch for that, but with it every large
//! upload that waits gets 413. So the reader sees each chunk on its way into the limiter's buffer. The
//! two are in one VM, and find each other by filter state, which no client can write.
//!
//! The reader holds back the chunks of a body that the limiter waits for, and of no other. If it let
//! them pass, Envoy would never show it the trailers with which a filter such as `decompressor` ends
//! a body, and would stop reading in silence once its buffer is full.

use std::cell::RefCell;
use std::rc::Rc;

use proxy_wasm::traits::{Context, HttpContext};
use proxy_wasm::types::{Action, BufferType};
use rustc_hash::FxHashMap;

use super::abi;
use super::body_chunks::pieces;
use super::worker::Worker;
use crate::engine::{BodyInterest, RequestBody};
use crate::id::StreamId;

type Listener = (Rc<Worker>, StreamId);

thread_local! {
    /// Holds a reader's context id. The name is this VM's own, so one in another VM is not found.
    static PROPERTY: String = format!("slidegate.reader.{}", hex::encode(abi::random::<8>()));
    /// The readers whose bodies have not begun, each with its limiter once that has the request.
    static UNBEGUN: RefCell<FxHashMap<u32, Option<Listener>>> = RefCell::default();
}

const MISSING: &str = "a policy needs the request's body, but the reader is missing, so on_error decides; \
                       put the reader from `slidegate render --for snippets` directly before this filter, \
                       with the same vm_config";

/// In the limiter's callback for a request's headers. The body is unreadable if there is no reader, or
/// if some of it has passed the reader already, while a filter between the two held the request.
pub fn listen(worker: &Rc<Worker>, stream: StreamId) -> RequestBody {
    worker.queue();
    let reader = PROPERTY.with(|name| abi::context_id_in(name));
    UNBEGUN.with_borrow_mut(|unbegun| {
        let place = reader.and_then(|id| unbegun.get_mut(&id));
        let Some(place @ None) = place else { return RequestBody::Unreadable(MISSING) };
        *place = Some((worker.clone(), stream));
        RequestBody::Follows
    })
}

pub struct Reader {
    id: u32,
    is_unbegun: bool,
    listener: Option<Listener>,
    /// How much of the body it is holding back. A callback is given that too, before the new chunk.
    held_bytes: usize,
}

impl Reader {
    pub fn new(id: u32) -> Self {
        Self { id, is_unbegun: false, listener: None, held_bytes: 0 }
    }

    fn begin(&mut self) {
        if std::mem::take(&mut self.is_unbegun) {
            self.listener = UNBEGUN.with_borrow_mut(|unbegun| unbegun.remove(&self.id)).flatten();
        }
    }

    fn pass_on(&mut self, size: usize, is_end: bool) -> Action {
        self.begin();
        let Some((ref worker, stream)) = self.listener else { return Action::Continue };
        let show = |piece: Vec<u8>, is_last| {
            let interest =
                worker.engine.tell(move |it| it.on_request_body(stream, &piece, is_last));
            interest.unwrap_or(BodyInterest::Watch)
        };
        let mut pieces = pieces(BufferType::HttpRequestBody, self.held_bytes..size);
        let mut interest = show(Vec::new(), false);
        while interest != BodyInterest::None
            && let Some(piece) = pieces.next()
        {
            interest = show(piece, false);
        }
        if is_end {
            interest = show(Vec::new(), true);
        }
        let holds = interest == BodyInterest::Hold;
        match holds {
            true => worker.holds.hold(stream),
            false => worker.holds.release(stream),
        }
        worker.wake_if_needed();
        if interest == BodyInterest::None {
            self.listener = None;
        }
        self.held_bytes = if holds { size } else { 0 };
        if holds { Action::Pause } else { Action::Continue }
    }
}

impl Context for Reader {
    fn on_done(&mut self) -> bool {
        self.begin();
        true
    }
}

impl HttpContext for Reader {
    fn on_http_request_headers(&mut self, _: usize, is_end: bool) -> Action {
        if !is_end {
            self.is_unbegun = true;
            UNBEGUN.with_borrow_mut(|unbegun| unbegun.insert(self.id, None));
            PROPERTY.with(|name| abi::set_filter_state(name, itoa::Buffer::new().format(self.id)));
        }
        Action::Continue
    }

    fn on_http_request_body(&mut self, size: usize, is_end: bool) -> Action {
        self.pass_on(size, is_end)
    }

    fn on_http_request_trailers(&mut self, _: usize) -> Action {
        self.pass_on(self.held_bytes, true)
    }
}
