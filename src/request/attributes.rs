//! A request's attribute values, each read at most once and only if a policy asks.
//!
//! Whatever takes time in a value's length is kept too, so a long value costs no more under a
//! thousand rules than under one.

use std::cell::{Cell, OnceCell, RefCell};
use std::net::IpAddr;
use std::rc::Rc;

use super::candidates::{Candidate, Candidates};
use super::client_ip::{BadAddress, client_ip};
use super::readings::Readings;
use super::sources::{Collector, Target};
use super::value::{MAX_ITEMS, finished, plain_path, stripped};
use super::view::{Known, Request};
use crate::body::{BodyProblem, BodyValues};
use crate::canonical::{self, PathForm};
use crate::config::{Attribute, AttributeId, Config, Cost, Origin, Secrecy, Subject};
use crate::invariant::Required;
use crate::money::Measure;
use crate::time::Timestamp;

const HAS_CELL: &str = "every attribute has a place for its value";

/// Fails with the attribute that is not a number.
type ClientCost = Result<Option<Cost>, AttributeId>;

/// An attribute, the place of its candidate, and what it is read as.
type CostKey = (AttributeId, usize, Measure);

/// What Redis said of one key or field.
struct LookedUp {
    attribute: AttributeId,
    field: Option<Rc<[u8]>>,
    value: Option<Subject>,
    is_unavailable: bool,
}

/// Where a request gives an attribute several values, the answers are those of the current reading:
/// see [`Attributes::each_reading`].
pub struct Attributes<'a> {
    pub config: &'a Config,
    pub request: &'a dyn Request,
    /// When it was decided, on which a price can depend.
    pub time: Timestamp,
    values: Vec<OnceCell<Candidates>>,
    readings: Readings,
    given: Vec<AttributeId>,
    looked_up: Vec<LookedUp>,
    /// Those whose field in the body no reader could give.
    unavailable: Vec<AttributeId>,
    /// Those that the body has not given: for a problem, or because it is still on its way.
    unread: Vec<(AttributeId, Option<BodyProblem>)>,
    ip: OnceCell<(Option<IpAddr>, Option<BadAddress>)>,
    target: OnceCell<Vec<u8>>,
    other_paths: OnceCell<Vec<(PathForm, Subject)>>,
    costs: RefCell<Vec<(CostKey, ClientCost)>>,
    overlong: Cell<Option<&'a str>>,
}

impl<'a> Attributes<'a> {
    pub fn new(config: &'a Config, request: &'a dyn Request) -> Self {
        let mut attributes = Self {
            config,
            request,
            time: Timestamp::EPOCH,
            values: config.attributes.iter().map(|_| OnceCell::new()).collect(),
            readings: Readings::default(),
            given: Vec::new(),
            looked_up: Vec::new(),
            unavailable: Vec::new(),
            unread: Vec::new(),
            ip: OnceCell::new(),
            target: OnceCell::new(),
            other_paths: OnceCell::new(),
            costs: RefCell::default(),
            overlong: Cell::default(),
        };
        request.given_values().iter().for_each(|(id, known)| attributes.give_known(*id, known));
        attributes
    }

    pub fn give_known(&mut self, id: AttributeId, known: &Known) {
        match known {
            // A counter can be for a network, and any of its addresses picks that counter.
            Known::Items(items) | Known::Exact(items) if id == AttributeId::IP => {
                self.give(id, canonical::split_once(&items.concat(), b'/').0)
            }
            Known::Items(items) => self.give_items(id, items.clone()),
            Known::Exact(items) => {
                // The other forms of a path, by which a limit can be chosen, follow from this.
                if id == AttributeId::PATH {
                    self.give_items(id, items.clone());
                }
                let items = items.iter().filter(|item| !item.is_empty()).cloned();
                self.give_subject(id, Subject::list(items.collect()))
            }
            Known::Digest { digits, .. } => self.give_subject(id, Some(Subject::hidden(digits))),
        }
    }

    /// Sets a value in place of the attribute's sources. Empty means absent.
    pub fn give(&mut self, id: AttributeId, value: &[u8]) {
        self.give_items(id, vec![value.to_vec()]);
    }

    fn give_items(&mut self, id: AttributeId, mut items: Vec<Vec<u8>>) {
        let Some(attribute) = self.config.attributes.get(id) else { return };
        items.retain(|item| !item.is_empty());
        let subject = match (&attribute.origin, items.first()) {
            (Origin::Ip, Some(value)) => {
                self.ip = (canonical::address(value), None).into();
                self.read_built_in(attribute)
            }
            (Origin::Method, Some(value)) => Some(Subject::new(value.to_ascii_uppercase())),
            (Origin::Host, Some(value)) => Some(Subject::new(canonical::host(value))),
            (Origin::Path, Some(value)) => {
                self.target = value.clone().into();
                self.read_built_in(attribute)
            }
            _ => self.finish(attribute, items),
        };
        self.give_subject(id, subject);
    }

    fn give_subject(&mut self, id: AttributeId, subject: Option<Subject>) {
        if let Some(cell) = self.values.get_mut(id.index()).required(HAS_CELL) {
            *cell = Candidates::only(subject).into();
            self.given.push(id);
        }
    }

    /// Sets a value from a response, unless an earlier source has one.
    pub fn offer(&mut self, id: AttributeId, value: &[u8]) {
        if self.subject(id).is_none() && self.request.given_values().iter().all(|it| it.0 != id) {
            self.give(id, value);
        }
    }

    /// Sets what Redis has in the attribute's key or in this field of it: empty if it has nothing,
    /// and unset if it could not say.
    pub fn give_looked_up(
        &mut self,
        attribute: AttributeId,
        field: &Option<Rc<[u8]>>,
        value: Option<&[u8]>,
    ) {
        if self.looked_up.iter().all(|it| (it.attribute, &it.field) != (attribute, field)) {
            let (field, is_unavailable) = (field.clone(), value.is_none());
            let found = self.config.attributes.get(attribute).zip(value);
            let value = found.and_then(|(attribute, it)| self.finish(attribute, vec![it.into()]));
            self.looked_up.push(LookedUp { attribute, field, value, is_unavailable });
        }
    }

    /// Takes in the request's body, or with nothing, that it is on its way. Otherwise it has none.
    pub fn give_body(&mut self, body: Option<&BodyValues>) {
        self.forget_body();
        let table = &self.config.attributes;
        for (id, attribute) in table.iter().filter(|(_, it)| it.reads_request_body()) {
            if self.is_given(id) {
                continue;
            }
            let mut collector = self.collect(attribute);
            match body.map(|body| body.get(id)) {
                _ if collector.candidates.is_final => {}
                Some(Ok(value)) => value.into_iter().for_each(|it| collector.add_from_body(it)),
                problem => {
                    // The field could be anything, so no other source's value may exempt the request.
                    collector.candidates.add(None, false);
                    match problem.and_then(Result::err) {
                        Some(BodyProblem::Unreadable) => self.unavailable.push(id),
                        problem => self.unread.push((id, problem)),
                    }
                }
            }
            if let Some(cell) = self.values.get_mut(id.index()).required(HAS_CELL) {
                *cell = collector.candidates.into();
            }
        }
    }

    /// For a body that was on its way, and will not be read.
    pub fn forget_body(&mut self) {
        for (id, _) in self.unread.drain(..) {
            self.values.get_mut(id.index()).required(HAS_CELL).map(OnceCell::take);
        }
    }

    /// The first of these that the body has not given, with the problem if it never will.
    pub fn first_unread(&self, ids: &[AttributeId]) -> Option<(AttributeId, Option<BodyProblem>)> {
        self.unread.iter().find(|(id, _)| ids.contains(id)).copied()
    }

    /// Whether it comes from a body that has not been read, or from a field in Redis that such a value names.
    pub fn is_unread(&self, id: AttributeId) -> bool {
        !self.unread.is_empty()
            && self.config.attributes.chain(id).any(|id| self.first_unread(&[id]).is_some())
    }

    /// Makes absent what tells one endpoint from another, which leaves what tells who is asking.
    pub fn forget_endpoint(&mut self) {
        let table = &self.config.attributes;
        table
            .iter()
            .filter(|(id, _)| table.is_of_endpoint(*id))
            .for_each(|(id, _)| self.give(id, b""));
        self.other_paths = Vec::new().into();
    }

    pub fn is_given(&self, id: AttributeId) -> bool {
        self.given.contains(&id)
    }

    /// Whether a value that comes from Redis is still to be fetched.
    pub fn is_unfetched(&self, id: AttributeId) -> bool {
        !self.is_given(id) && self.looked_up(id).is_none() && !self.is_unavailable(id)
    }

    /// The field of an attribute's hash. Nothing if it has no hash, or nothing names the field.
    pub fn field_of(&self, id: AttributeId) -> Option<&[u8]> {
        let from = self.config.attributes.redis_value(id)?.field_from?;
        match self.config.attributes.secrecy(from) {
            Secrecy::Declared => self.public_value(from),
            _ => self.value(from),
        }
    }

    fn looked_up(&self, id: AttributeId) -> Option<&LookedUp> {
        let field = self.field_of(id);
        self.looked_up.iter().find(|it| it.attribute == id && it.field.as_deref() == field)
    }

    /// Whether Redis, or for want of a reader the body, could not say if there is a value, or if
    /// there is one that names its field. It reads as absent.
    pub fn is_unavailable(&self, id: AttributeId) -> bool {
        let has_failed = |id| {
            self.unavailable.contains(&id)
                || (!self.is_given(id) && self.looked_up(id).is_some_and(|it| it.is_unavailable))
        };
        (!self.unavailable.is_empty() || self.looked_up.iter().any(|it| it.is_unavailable))
            && self.config.attributes.chain(id).any(has_failed)
    }

    pub fn ip(&self) -> Option<IpAddr> {
        self.ip.get_or_init(|| client_ip(&self.config.client_ip, self.request)).0
    }

    /// What a trusted proxy wrote in place of an address, if [`Attributes::ip`] has come upon that.
    pub fn bad_address(&self) -> Option<&BadAddress> {
        self.ip.get()?.1.as_ref()
    }

    /// Names an attribute that was read, and whose list was too long.
    pub fn overlong_list(&self) -> Option<String> {
        let name = self.overlong.get()?;
        Some(format!("`{name}` has more than {MAX_ITEMS} items, so it counts as absent"))
    }

    /// The forms of the path that differ from the clean one, for servers that clean less.
    pub fn other_paths(&self) -> &[(PathForm, Subject)] {
        self.other_paths.get_or_init(|| {
            let clean = self.value(AttributeId::PATH);
            let forms = clean.map(|clean| canonical::other_paths(self.target(), clean));
            forms.into_iter().flatten().map(|(form, path)| (form, Subject::new(path))).collect()
        })
    }

    /// Calls `visit` once for each combination of the values that it comes upon, and returns how
    /// often. Fails with an attribute that has too many, or one that cannot be known.
    pub fn each_reading(&self, visit: &mut dyn FnMut()) -> Result<usize, AttributeId> {
        self.readings.visit_each(visit)
    }

    /// Whether its value can differ between readings.
    pub fn is_ambiguous(&self, id: AttributeId) -> bool {
        let mut chain = self.config.attributes.chain(id);
        chain.find_map(|id| self.candidates(id)).is_some_and(Candidates::is_ambiguous)
    }

    /// Whether this reading has it from one of several values, which an honest client can have sent.
    pub fn is_incidental(&self, id: AttributeId) -> bool {
        let mut chain = self.config.attributes.chain(id);
        self.is_ambiguous(id)
            && chain.find_map(|id| self.chosen(id)).is_some_and(|it| it.1.is_incidental)
    }

    /// Nothing for a value from Redis, which follows from the value that names its field.
    fn candidates(&self, id: AttributeId) -> Option<&Candidates> {
        let cell = self.values.get(id.index()).required(HAS_CELL)?;
        cell.get().or_else(|| {
            let attribute = self.config.attributes.get(id)?;
            let candidates = match attribute.origin {
                Origin::Redis(_) => return None,
                Origin::Request(_) => self.collect(attribute).candidates,
                _ => Candidates::only(self.read_built_in(attribute)),
            };
            Some(cell.get_or_init(|| candidates))
        })
    }

    /// With its place among the attribute's candidates.
    fn chosen(&self, id: AttributeId) -> Option<(usize, &Candidate)> {
        let candidates = self.candidates(id)?;
        candidates.iter().enumerate().nth(self.readings.choice(id, candidates))
    }

    pub fn subject(&self, id: AttributeId) -> Option<&Subject> {
        match self.chosen(id) {
            Some((_, candidate)) => candidate.value.as_ref(),
            None => self.looked_up(id)?.value.as_ref(),
        }
    }

    /// The value itself, even of a secret. Never empty.
    pub fn value(&self, id: AttributeId) -> Option<&[u8]> {
        self.subject(id).map(Subject::text)
    }

    /// The value in the form that may leave the process: for a secret, its digest.
    pub fn public_value(&self, id: AttributeId) -> Option<&[u8]> {
        let subject = self.subject(id)?;
        let is_secret = self.config.attributes.is_secret(id);
        Some(if is_secret { subject.digest().as_bytes() } else { subject.text() })
    }

    /// The largest of the numbers in a value that the client has sent.
    pub fn cost(&self, id: AttributeId, measure: Measure) -> ClientCost {
        let Some((place, Candidate { value: Some(value), .. })) = self.chosen(id) else {
            return Ok(None);
        };
        if let Some((_, known)) = self.costs.borrow().iter().find(|it| it.0 == (id, place, measure))
        {
            return *known;
        }
        // Proxies join repeated header lines with commas.
        let mut costs = value.items().iter().flat_map(|it| it.text().split(|byte| *byte == b','));
        let cost = costs.try_fold(None, |largest: Option<Cost>, text| {
            Ok(largest.max(Some(Cost::from_client(text.trim_ascii(), measure).ok_or(id)?)))
        });
        self.costs.borrow_mut().push(((id, place, measure), cost));
        cost
    }

    fn read_built_in(&self, attribute: &Attribute) -> Option<Subject> {
        let text = match &attribute.origin {
            Origin::Ip => self.ip().map(|ip| ip.to_string().into_bytes()),
            Origin::Method => self.request.header(":method").map(|it| it.to_ascii_uppercase()),
            Origin::Host => self.request.header(":authority").map(|it| canonical::host(&it)),
            Origin::Path if let Some(path) = plain_path(self.target()) => Some(path.to_vec()),
            Origin::Path => (!self.target().is_empty()).then(|| canonical::path(self.target())),
            Origin::Route => self.request.route(),
            Origin::Request(_) | Origin::Redis(_) | Origin::Status | Origin::Response(_) => None,
        };
        text.filter(|text| !text.is_empty()).map(Subject::new)
    }

    fn collect(&self, attribute: &'a Attribute) -> Collector<'a> {
        let collector = Collector::new(attribute, self.request, self);
        if collector.has_overlong {
            self.overlong.set(Some(&attribute.name));
        }
        collector
    }

    fn finish(&self, attribute: &'a Attribute, texts: Vec<Vec<u8>>) -> Option<Subject> {
        let texts = texts.into_iter().filter_map(|text| stripped(attribute, text));
        finished(attribute, texts).inspect_err(|_| self.overlong.set(Some(&attribute.name))).ok()?
    }
}

impl Target for Attributes<'_> {
    fn target(&self) -> &[u8] {
        self.target.get_or_init(|| self.request.header(":path").unwrap_or_default())
    }

    fn forms(&self) -> Vec<(PathForm, &Subject)> {
        let clean = self.subject(AttributeId::PATH).map(|path| (PathForm::Clean, path));
        clean.into_iter().chain(self.other_paths().iter().map(|(form, it)| (*form, it))).collect()
    }
}
