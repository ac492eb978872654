//! What every phase borrows from the engine.

use std::rc::Rc;

use super::contract::Caps;
use super::reporter::Reporter;
use crate::budget::Budget;
use crate::config::Config;
use crate::store::Stores;

pub struct Context {
    pub config: Rc<Config>,
    pub caps: Caps,
    pub budget: Budget,
    pub stores: Stores,
    pub reporter: Reporter,
}
