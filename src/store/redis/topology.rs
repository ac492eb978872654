//! Which node of a Redis Cluster has which key.

use std::ops::RangeInclusive;
use std::rc::Rc;

use super::resp::Reply;
use crate::canonical::split_once;
use crate::config::Endpoint;
use crate::order::sort_by;

#[derive(Debug, Default)]
pub struct Topology(Vec<(RangeInclusive<i64>, Rc<Endpoint>)>);

impl Topology {
    /// Reads the reply to `CLUSTER SLOTS`.
    pub fn new(reply: &Reply) -> Option<Self> {
        let Reply::Array(rows) = reply else { return None };
        let mut ranges: Vec<_> = rows.iter().map(range).collect::<Option<_>>()?;
        sort_by(&mut ranges, |(one, _), (other, _)| one.start().cmp(other.start()));
        Some(Self(ranges))
    }

    #[allow(dead_code, reason = "only the command needs it")]
    pub fn primaries(&self) -> std::collections::BTreeSet<&Endpoint> {
        self.0.iter().map(|(_, primary)| &**primary).collect()
    }

    pub fn primary_of(&self, key: &str) -> Option<&Rc<Endpoint>> {
        let slot = hash_slot(key.as_bytes());
        let (slots, primary) =
            self.0.get(self.0.partition_point(|(slots, _)| *slots.end() < slot))?;
        slots.contains(&slot).then_some(primary)
    }
}

fn range(row: &Reply) -> Option<(RangeInclusive<i64>, Rc<Endpoint>)> {
    let Reply::Array(row) = row else { return None };
    let [Reply::Integer(first), Reply::Integer(last), Reply::Array(primary), ..] = row.as_slice()
    else {
        return None;
    };
    let (host, port) = match primary.as_slice() {
        [Reply::Bytes(host), Reply::Integer(port), ..] => {
            (String::from_utf8_lossy(host).into_owned(), port)
        }
        [Reply::Nil, Reply::Integer(port), ..] => (String::new(), port),
        _ => return None,
    };
    Some((*first..=*last, Endpoint { host, port: (*port).try_into().ok()? }.into()))
}

fn hash_slot(key: &[u8]) -> i64 {
    let hashed = match split_once(key, b'{').1.map(|rest| split_once(rest, b'}')) {
        Some((tag, Some(_))) if !tag.is_empty() => tag,
        _ => key,
    };
    (crc16::State::<crc16::XMODEM>::calculate(hashed) % 16384).into()
}
