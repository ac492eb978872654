//! A script's arguments, read back as `lua/main.lua` describes them.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::rule::billing_month;
use crate::algorithm::{Algorithm, Receipt, Refund};
use crate::policy::Check;
use crate::store::redis::calendar_numbers;
use crate::store::{Delta, Intent};
use crate::testing::check;
use crate::time::{Millis, Timestamp};

/// A command's arguments.
pub type Words = Vec<Vec<u8>>;

pub const AMEND: u64 = 3;

pub enum Work {
    Request(Intent, Vec<Check>),
    Amendment(Check, Delta),
}

/// MessagePack integers, in an array or not.
pub fn unpack(packed: &[u8]) -> Vec<u64> {
    let mut items = packed;
    let count = rmp::decode::read_array_len(&mut items).ok();
    let mut rest = if count.is_some() { items } else { packed };
    let next =
        || (!rest.is_empty()).then(|| rmp::decode::read_int::<i64, _>(&mut rest).unwrap() as u64);
    let numbers: Vec<_> = std::iter::from_fn(next).collect();
    assert!(count.is_none_or(|count| count as usize == numbers.len()));
    numbers
}

/// Each quota's numbers, and those of the work that follows them.
pub fn split(input: &[u64]) -> (Vec<&[u64]>, &[u64]) {
    let mut rest = &input[3..];
    let quotas = (0..input[2])
        .map(|_| rest.split_off(..6 + (rest[4] + rest[5]) as usize).unwrap())
        .collect();
    (quotas, rest)
}

/// Whether a command runs `lua/main.lua`.
pub fn is_main_script(words: &Words) -> bool {
    words[0] == b"EVALSHA" || words[1].starts_with(b"#!lua")
}

/// Their names and weights, by the positions of their checks.
type Tenants = BTreeMap<usize, (String, u64)>;

pub fn keys_and_tenants(words: &Words) -> (&[Vec<u8>], Tenants) {
    let count = str::from_utf8(&words[2]).unwrap().parse().unwrap();
    let (keys, arguments) = words[3..].split_at(count);
    let [packed, _] = arguments else { return (keys, BTreeMap::new()) };
    let mut packed = &packed[..];
    let count = rmp::decode::read_map_len(&mut packed).unwrap() / 2;
    let tenant = |_| {
        let position = rmp::decode::read_int(&mut packed).unwrap();
        let name;
        (name, packed) = rmp::decode::read_str_from_slice(packed).unwrap();
        assert_eq!(rmp::decode::read_int::<usize, _>(&mut packed).unwrap(), position + 1);
        (position, (name.to_owned(), rmp::decode::read_int(&mut packed).unwrap()))
    };
    (keys, (0..count).map(tenant).collect())
}

/// `now` dates the usage.
pub fn read_work(words: &Words, now: Timestamp) -> Vec<Work> {
    let input = unpack(words.last().unwrap());
    let (quotas, mut numbers) = split(&input);
    let (_, tenants) = keys_and_tenants(words);
    let check_at = |numbers: &[u64]| {
        let key = str::from_utf8(&words[2 + numbers[0] as usize]).unwrap();
        let (&[kind, limit, period, capacity, _, bans], rest) =
            quotas[numbers[1] as usize - 1].split_first_chunk::<6>().unwrap();
        let (bans, calendar) = rest.split_at(bans as usize);
        let algorithm = match kind {
            1 => Algorithm::SlidingWindow,
            2 if calendar.is_empty() => Algorithm::FixedWindow,
            2 => billing_month(),
            3 => Algorithm::TokenBucket { burst: capacity },
            4 => Algorithm::LeakyBucket { queue: capacity - 1 },
            _ => Algorithm::InFlight,
        };
        let bans: Rc<[Millis]> = bans.iter().copied().map(Millis).collect();
        let mut check = check(key, algorithm, limit, period, numbers[2]);
        check.quota.overage = capacity - check.quota.capacity();
        let flags = calendar.get(1).copied().unwrap_or(0);
        (check.quota.notifies, check.quota.cuts_costs) = (flags % 2 == 1, flags > 1);
        assert!(calendar_numbers(&check.quota).iter().map(|it| *it as u64).eq(calendar.to_vec()));
        match tenants.get(&(input.element_offset(&numbers[0]).unwrap() + 1)) {
            Some((name, weight)) => check.with_tenant(name.clone(), *weight),
            None => check.with_ban(Some(&bans).filter(|it| !it.is_empty())),
        }
    };
    let receipt_at = |numbers: &[u64]| Receipt { at: Timestamp(numbers[0]), mark: numbers[1] };
    if input[0] == AMEND {
        let delta = |it: &[u64]| match it[0] {
            1 => {
                Delta::Refund(Refund { amount: it[1], kept: it[2], receipt: receipt_at(&it[3..]) })
            }
            2 => Delta::Usage { amount: it[1], served: Some(now - Millis(it[2])) },
            _ => Delta::Clear,
        };
        let amendment = |it: &[u64]| Work::Amendment(check_at(it), delta(&it[2..]));
        return numbers.chunks(7).map(amendment).collect();
    }
    let mut requests = Vec::new();
    while let Some(&[intent, count]) = numbers.split_off(..2) {
        let checks =
            numbers.split_off(..3 * count as usize).unwrap().chunks(3).map(check_at).collect();
        let intent = match intent {
            ..=3 => {
                [Intent::Read, Intent::Charge, Intent::Ban, Intent::ChargeOrBan][intent as usize]
            }
            5 => Intent::Lease,
            _ => Intent::Renew(numbers.split_off(..2).filter(|it| it[0] > 0).map(receipt_at)),
        };
        requests.push(Work::Request(intent, checks));
    }
    requests
}

/// The key of each charge and change in a command, and by how much it can move that counter.
pub fn amounts(words: &Words) -> Vec<(String, u64)> {
    let of = |check: &Check, amount| (check.key.as_str().to_owned(), amount);
    let work = if is_main_script(words) { read_work(words, Timestamp::EPOCH) } else { Vec::new() };
    let each = |work| match work {
        Work::Request(intent, _) if !intent.charges() => Vec::new(),
        Work::Request(_, checks) => checks.iter().map(|it| of(it, it.cost)).collect(),
        Work::Amendment(
            check,
            Delta::Refund(Refund { amount, .. }) | Delta::Usage { amount, .. },
        ) => {
            vec![of(&check, amount)]
        }
        Work::Amendment(check, Delta::Clear) => vec![of(&check, 1)],
    };
    work.into_iter().flat_map(each).collect()
}
