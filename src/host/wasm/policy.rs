//! A limiter's policy, which is cut down to a remnant while it is idle and memory is short.
//!
//! Envoy keeps a replaced limiter for as long as one of its streams is open, and does not tell it that it
//! was replaced. It can even get new requests, from the connections of a listener that drains. So an idle
//! policy is never dropped for good, and the next request loads it again.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use super::document::Document;
use crate::config::{Config, RuleId, parse_json};
use crate::invariant::Required;

thread_local! {
    /// How many limiters this VM has been given. It stands in for a clock, which would be a host call.
    static SAVES: Cell<u64> = const { Cell::new(0) };
}

pub struct Policy {
    config: RefCell<Rc<Config>>,
    document: RefCell<Document>,
    is_whole: Cell<bool>,
    /// That number at its last request.
    used_at: Cell<u64>,
}

impl Policy {
    pub fn new(config: Config, text: Vec<u8>) -> Self {
        SAVES.set(SAVES.get() + 1);
        Self {
            config: Rc::new(config).into(),
            document: Document::new(text).into(),
            is_whole: true.into(),
            used_at: SAVES.get().into(),
        }
    }

    pub fn config(&self) -> Rc<Config> {
        self.config.borrow().clone()
    }

    /// Returns whether it is whole.
    pub fn on_request(&self) -> bool {
        self.used_at.set(SAVES.get());
        self.is_whole.get()
    }

    /// Whether it is whole, and has had no request through two saves. Requests alone make no policy idle,
    /// so limiters that are in use cannot keep pushing each other out.
    pub fn is_idle(&self) -> bool {
        self.is_whole.get() && self.used_at.get() + 2 <= SAVES.get()
    }

    /// Loads all of it, or else a remnant with these rules.
    pub fn load(&self, remnant: Option<Vec<RuleId>>) -> Option<Rc<Config>> {
        let is_whole = remnant.is_none();
        let tree = parse_json(&self.document.borrow().text());
        let config = tree.and_then(|tree| match remnant {
            Some(rules) => Config::remnant(tree, rules),
            None => Config::for_filter(tree),
        });
        let config = Rc::new(config.ok().required("a policy loads as it did before")?);
        self.config.replace(config.clone());
        self.is_whole.set(is_whole);
        if !is_whole {
            self.document.borrow_mut().put_away();
        }
        Some(config)
    }
}
