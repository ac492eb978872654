//! What can be wrong around a limiter, among the filters that one request passes.

use std::collections::{BTreeSet, HashSet};

use super::dump::{Codec, Detection, Dump, HttpKind, Limiter, Listener, Manager, Role};
use super::finding::Code;
use super::{bridge, cures};
use crate::cli::needs;
use crate::config::{ClientIp, Trust};
use crate::host::properties::needed_copies;
use crate::policy::CounterKey;

pub type Problem = (Code, String);

pub struct Surroundings<'a> {
    pub dump: &'a Dump,
    pub limiter: &'a Limiter,
    /// The filters that run before it, and after it.
    pub before: &'a [&'a HttpKind],
    pub after: &'a [&'a HttpKind],
    /// Of all providers in the chain, since a route may go without authentication on purpose.
    pub jwt_keys: &'a BTreeSet<&'a str>,
    pub listener: &'a Listener,
    pub manager: &'a Manager,
    pub has_peer: bool,
}

impl Surroundings<'_> {
    pub fn problems(&self) -> Vec<Problem> {
        let single = [
            self.cors(),
            self.injector(),
            self.twice(),
            self.forged_ip(),
            self.reader(),
            self.copier(),
        ];
        single
            .into_iter()
            .flatten()
            .chain(self.expectations())
            .chain(self.fetchers())
            .chain(self.claims())
            .chain(self.buffers())
            .collect()
    }

    /// Whether such a filter runs after the limiter, and none before.
    fn is_late(&self, is_it: impl Fn(&&HttpKind) -> bool) -> bool {
        self.after.iter().any(&is_it) && !self.before.iter().any(is_it)
    }

    fn cors(&self) -> Option<Problem> {
        let message = "The limiter runs before cors, so preflights are counted and a browser cannot \
                       read a 429. Put it last before the router, as `slidegate render` does.";
        self.is_late(|it| matches!(it, HttpKind::Cors)).then(|| (Code::Order, message.into()))
    }

    fn injector(&self) -> Option<Problem> {
        let header = self.before.iter().find_map(|kind| match kind {
            HttpKind::Injector(it) if needs::reads_header(&self.limiter.config, it) => Some(it),
            _ => None,
        })?;
        let message = format!(
            "A credential_injector overwrites `{header}` before the limiter reads it, so all clients \
             share one counter. Inject after the limiter, or count by a claim or another header."
        );
        Some((Code::Order, message))
    }

    fn fetchers(&self) -> impl Iterator<Item = Problem> {
        self.before.iter().filter_map(|kind| {
            let HttpKind::Fetcher(name) = kind else { return None };
            let message = format!(
                "The {name} filter runs before the limiter, and calls the upstream by itself, so its \
                 requests pass without a limit. Put it after the limiter."
            );
            Some((Code::Order, message))
        })
    }

    fn claims(&self) -> impl Iterator<Item = Problem> {
        needs::claims(&self.limiter.config).filter_map(|claim| {
            let (name, key) = (claim.attribute, claim.metadata_key);
            let fits = |written: &str| key.is_none_or(|key| key == written);
            let writes_key =
                |kind: &&HttpKind| matches!(kind, HttpKind::Jwt(keys) if keys.iter().any(|it| fits(it)));
            if self.jwt_keys.iter().any(|it| fits(it)) {
                let message = format!(
                    "The limiter runs before the jwt_authn that gives it `{name}`. Put it after that."
                );
                return self.is_late(writes_key).then_some((Code::Order, message));
            }
            let written: Vec<_> = self.jwt_keys.iter().map(|it| format!("`{it}`")).collect();
            let advice = match written.is_empty() {
                true => "Give a jwt_authn provider a payload_in_metadata".to_owned(),
                false => format!("Leave its jwt_metadata_key out, or set jwt_metadata_key to {}", written.join(" or ")),
            };
            let key = key.map_or("its payload".to_owned(), |key| format!("`{key}`"));
            let problem = format!("`{name}` never has a value, since no provider writes {key}");
            Some((Code::JwtKey, format!("{problem}. {advice}.")))
        })
    }

    fn twice(&self) -> Option<Problem> {
        let mut earlier = self.before.iter().filter_map(|kind| match kind {
            HttpKind::Slidegate(Role::Limiter(limiter)) => Some(limiter),
            _ => None,
        });
        let rule = earlier.find_map(|other| shared_rule(self.dump, self.limiter, other))?;
        let message = format!(
            "Two limiters charge {rule}, so each request counts twice. If both are meant, give one \
             another id for that policy, or its own redis.key_prefix. If not, remove one."
        );
        Some((Code::Twice, message))
    }

    fn forged_ip(&self) -> Option<Problem> {
        let (config, forged) = (&self.limiter.config, "a client can choose with X-Forwarded-For");
        let ClientIp { trust, envoy_appends, .. } = &config.client_ip;
        let hops = if let Trust::Hops(hops) = trust { *hops as u64 } else { 0 };
        let is_open = match self.manager.detection() {
            Detection::Default => !self.has_peer && hops == 0,
            // The limiter would take the last entry for Envoy's own, and so walk one too far.
            Detection::Unappended(walked) => !self.has_peer && *envoy_appends && hops > walked,
            Detection::LikeDefault if self.has_peer && *trust == Trust::Nobody => {
                let message = format!(
                    "{}, which is the peer wherever Envoy's own answer is the last entry of \
                     X-Forwarded-For. Take slidegate's network filter out of this filter chain.",
                    needs::use_of_ip(config)?
                );
                return Some((Code::ForgedIp, message));
            }
            Detection::LikeDefault | Detection::Trusted => false,
        };
        let advice = cures::forged_ip(self.dump.proxy);
        let need = needs::use_of_ip(config).filter(|_| is_open)?;
        Some((Code::ForgedIp, format!("{need}, which {forged}. {advice}.")))
    }

    fn copier(&self) -> Option<Problem> {
        let needed =
            needed_copies(&self.limiter.config).ok().filter(|_| self.limiter.vm().is_none())?;
        let place = self.before.iter().rposition(|kind| matches!(kind, HttpKind::Copier(_)));
        let problem = match place.and_then(|place| self.before.get(place..)) {
            _ if needed.is_empty() => return None,
            Some([HttpKind::Copier(copies)]) if needed.is_subset(copies) => return None,
            Some([HttpKind::Copier(copies), ..]) if needed.is_subset(copies) => {
                "slidegate_properties misses what later filters add. Put it directly before the limiter"
            }
            _ => {
                "no slidegate_properties filter copies them all. Render again, and apply all of the output"
            }
        };
        Some((Code::Reader, format!("The policy reads claims or properties, but {problem}.")))
    }

    fn reader(&self) -> Option<Problem> {
        let own = self.limiter.vm()?;
        let mut vms = self.before.iter().filter_map(|kind| match kind {
            HttpKind::Slidegate(Role::Reader(vm)) => Some(vm),
            _ => None,
        });
        let problem = match vms.clone().next() {
            _ if !self.limiter.config.reads_bodies() => return None,
            _ if vms.any(|vm| vm == own) => return None,
            Some(_) => "the reader is in another VM. Give it the limiter's vm_config",
            None => "no reader runs before the limiter. Render again, and apply all of the output",
        };
        Some((Code::Reader, format!("The policy reads request bodies, but {problem}.")))
    }

    fn expectations(&self) -> Option<Problem> {
        let message = format!(
            "The policy reads request bodies behind proxy_100_continue, so a client that sends \
             `Expect: 100-continue` is held up, and gets 417 if it waits for 5 s. {}.",
            cures::proxy_100_continue(self.dump.proxy)
        );
        // A shadow policy holds no request.
        let mut enforced = self.limiter.config.policies().filter(|(_, it)| !it.is_shadow());
        let is_found = self.manager.proxy_100_continue
            && enforced.any(|(_, it)| !it.body_attributes.is_empty());
        is_found.then_some((Code::Reader, message))
    }

    fn buffers(&self) -> impl Iterator<Item = Problem> {
        let config = &self.limiter.config;
        let needed = if config.reads_bodies() && self.limiter.vm().is_some() {
            config.body.max_size
        } else {
            0
        };
        let has_http1 = matches!(self.manager.codec_type, Codec::Auto | Codec::Http1);
        let buffers = [
            ("per_connection_buffer_limit_bytes", has_http1.then(|| self.listener.buffer_bytes())),
            ("initial_stream_window_size", self.manager.stream_window()),
        ];
        buffers.into_iter().filter_map(move |(field, size)| {
            let size = size.filter(|size| *size < needed)?;
            let message = format!(
                "{field} is {size}, so a larger body gets 413. Raise it to body.max_size, {needed}, \
                 or lower that."
            );
            Some((Code::Reader, message))
        })
    }
}

/// The name of a rule whose counters both have.
fn shared_rule<'a>(dump: &Dump, one: &'a Limiter, other: &Limiter) -> Option<&'a str> {
    let is_one_store = match (&one.config.redis, &other.config.redis) {
        (Some(_), Some(_)) => bridge::lead_to_one_redis(dump, one, other),
        (None, None) => one.vm().map(|vm| &vm.id) == other.vm().map(|vm| &vm.id),
        _ => false,
    };
    let key = |limiter: &Limiter, rule| CounterKey::with_tag(limiter.config.key_prefix(), "", rule);
    let others: HashSet<_> = other.config.rules().map(|(_, rule)| key(other, rule)).collect();
    let (_, rule) = one.config.rules().find(|(_, rule)| others.contains(&key(one, rule)))?;
    is_one_store.then_some(&rule.name)
}
