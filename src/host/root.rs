//! The root context. Its configuration says which of the module's two roles it plays.

use std::rc::Rc;

use proxy_wasm::traits::{Context, HttpContext, RootContext, StreamContext};
use proxy_wasm::types::ContextType;

use super::bridge::BridgeFilter;
use super::http_filter::HttpFilter;
use super::shared_data::memory_bytes;
use super::worker::Worker;
use crate::config::{Config, ConfigError, check_size, parse_json};

pub struct Root {
    id: u32,
    /// Unset in the bridge.
    worker: Option<Rc<Worker>>,
}

impl Root {
    pub fn new(id: u32) -> Self {
        Self { id, worker: None }
    }

    fn configure(&mut self, size: usize) -> Result<(), ConfigError> {
        check_size(size)?;
        let text = (size > 0).then(|| self.get_plugin_configuration()).flatten();
        let tree = parse_json(text.as_deref().unwrap_or(b"null"))?;
        if tree == serde_json::json!({ "role": "bridge" }) {
            return Ok(());
        }
        let config = Config::from_tree(&tree)?;
        if config.redis.as_ref().is_some_and(|redis| redis.connection.is_given()) {
            log::warn!(
                "slidegate: the filter ignores redis.servers, username, password and tls; \
                 `slidegate render` turns them into Envoy clusters"
            );
        }
        if memory_bytes(&config) != config.memory_bytes {
            log::warn!(
                "slidegate: memory.size changes when Envoy restarts, so that counts are kept"
            );
        }
        self.worker = Some(Rc::new(Worker::new(self.id, Rc::new(config))));
        Ok(())
    }
}

impl Context for Root {
    fn on_http_call_response(&mut self, token: u32, headers: usize, body_size: usize, _: usize) {
        if let Some(worker) = &self.worker {
            worker.on_call_response(token, headers, body_size);
        }
    }

    fn on_done(&mut self) -> bool {
        self.worker.as_ref().is_none_or(|worker| worker.retire())
    }
}

impl RootContext for Root {
    fn on_configure(&mut self, size: usize) -> bool {
        self.configure(size).inspect_err(|error| log::error!("slidegate: {error}")).is_ok()
    }

    fn on_queue_ready(&mut self, queue: u32) {
        if let Some(worker) = &self.worker {
            worker.on_wake(queue);
        }
    }

    fn on_tick(&mut self) {
        if let Some(worker) = &self.worker {
            worker.on_tick();
        }
    }

    fn get_type(&self) -> Option<ContextType> {
        Some(if self.worker.is_some() {
            ContextType::HttpContext
        } else {
            ContextType::StreamContext
        })
    }

    fn create_http_context(&self, context_id: u32) -> Option<Box<dyn HttpContext>> {
        Some(Box::new(HttpFilter::new(self.worker.clone()?, context_id)))
    }

    fn create_stream_context(&self, _: u32) -> Option<Box<dyn StreamContext>> {
        Some(Box::new(BridgeFilter::default()))
    }
}
