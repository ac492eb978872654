//! The engine on a made-up clock, in orders of events that a real network gives only by chance.

mod alone;
mod backlog;
mod bans;
mod batching;
mod bodies;
mod breakers;
mod endings;
mod fallback;
mod host;
mod lookups;
mod prefetch;
mod quotas;
mod settling;
mod slots;
mod timing;
mod waiting;
