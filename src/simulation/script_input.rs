//! A script's arguments, read back as `lua/main.lua` describes them.

use std::rc::Rc;

use crate::algorithm::{Algorithm, Receipt};
use crate::policy::Check;
use crate::store::{Change, Intent};
use crate::testing::check;
use crate::time::{Millis, Timestamp};

/// A command's arguments.
pub type Words = Vec<Vec<u8>>;

pub const AMEND: u64 = 3;

pub enum Work {
    Request(Intent, Vec<Check>),
    Amendment(Check, Receipt, Change),
}

/// A MessagePack array of integers.
pub fn unpack(mut packed: &[u8]) -> Vec<u64> {
    let count = rmp::decode::read_array_len(&mut packed).unwrap();
    (0..count).map(|_| rmp::decode::read_int(&mut packed).unwrap()).collect()
}

/// Each quota's numbers, and those of the work that follows them.
pub fn split(input: &[u64]) -> (Vec<&[u64]>, &[u64]) {
    let mut rest = &input[2..];
    let quotas = (0..input[1]).map(|_| rest.split_off(..6 + rest[5] as usize).unwrap()).collect();
    (quotas, rest)
}

pub fn read_work(words: &Words) -> Vec<Work> {
    let input = unpack(words.last().unwrap());
    let (quotas, mut numbers) = split(&input);
    let check_at = |numbers: &[u64]| {
        let key = str::from_utf8(&words[2 + numbers[0] as usize]).unwrap();
        let (&[kind, limit, period, capacity, ..], bans) =
            quotas[numbers[1] as usize - 1].split_first_chunk::<6>().unwrap();
        let algorithm = match kind {
            1 => Algorithm::SlidingWindow,
            2 => Algorithm::FixedWindow,
            3 => Algorithm::TokenBucket { burst: capacity },
            4 => Algorithm::LeakyBucket { queue: capacity - 1 },
            _ => Algorithm::InFlight,
        };
        let bans: Rc<[Millis]> = bans.iter().copied().map(Millis).collect();
        check(key, algorithm, limit, period, numbers[2])
            .with_ban(Some(&bans).filter(|it| !it.is_empty()))
    };
    let receipt_at = |numbers: &[u64]| Receipt { at: Timestamp(numbers[0]), mark: numbers[1] };
    if input[0] == AMEND {
        let change = |it: &[u64]| if it[5] == 1 { Change::To(it[6]) } else { Change::Clear };
        let amendment =
            |it: &[u64]| Work::Amendment(check_at(it), receipt_at(&it[3..]), change(it));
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
