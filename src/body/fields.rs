//! The fields that are wanted from a body, as a tree of their names.

use super::dialects::{Count, DIALECTS, HINTS, Hint, MODELS, REPORTS, Report};
use crate::canonical::case_folded;
use crate::config::{AttributeId, Config, LlmValue, Source};

/// What a field is wanted for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Attribute(AttributeId),
    Hint(Hint),
    Report(Report),
}

pub type NodeId = usize;

#[derive(Default)]
pub struct Node {
    /// By their names, with the letter case folded.
    children: Vec<(Vec<u8>, NodeId)>,
    /// The [`outline`] of each of those names.
    outlines: u64,
    pub roles: Vec<Role>,
    /// The attributes that read this field, or one inside it.
    pub attributes: Vec<AttributeId>,
}

impl Node {
    /// In any letter case, since Go's servers take `EMAIL` and even `paſſword` for the usual names.
    #[inline(always)]
    pub fn child(&self, name: &[u8]) -> Option<NodeId> {
        match name.is_ascii() {
            true if self.outlines & outline(name) == 0 => None,
            true => self.find(name),
            false => self.find(&case_folded(name)),
        }
    }

    fn find(&self, name: &[u8]) -> Option<NodeId> {
        self.children.iter().find(|(it, _)| it.eq_ignore_ascii_case(name)).map(|(_, id)| *id)
    }
}

/// One bit by a name's length and first letter, which rules most names out at once.
#[inline(always)]
fn outline(name: &[u8]) -> u64 {
    1 << ((name.len() * 7 + usize::from(name.first().map_or(0, |it| it & 0x1f))) % 64)
}

pub struct Fields {
    nodes: Vec<Node>,
    /// Each attribute's field, with its names joined by dots.
    pub paths: Vec<(AttributeId, String)>,
    /// The attributes that count tokens.
    pub llm: Vec<(AttributeId, LlmValue)>,
}

impl Fields {
    /// The document itself.
    pub const ROOT: NodeId = 0;

    pub fn of_requests(config: &Config) -> Self {
        let mut fields = Self::of_attributes(config, false);
        if !fields.llm.is_empty() {
            HINTS.iter().for_each(|(hint, paths)| fields.add_each(paths, Role::Hint(*hint)));
        }
        fields
    }

    pub fn of_responses(config: &Config) -> Self {
        let mut fields = Self::of_attributes(config, true);
        if fields.llm.is_empty() {
            return fields;
        }
        REPORTS.iter().for_each(|(report, paths)| fields.add_each(paths, Role::Report(*report)));
        config.prices.iter().for_each(|_| fields.add_each(MODELS, Role::Report(Report::Model)));
        for dialect in &DIALECTS {
            for place in dialect.places.split(' ') {
                let place = fields.add_dotted(Self::ROOT, place, Role::Report(Report::Place));
                for (count, paths) in dialect.counts {
                    paths.split(' ').for_each(|path| fields.add_count(place, path, *count));
                }
            }
        }
        fields
    }

    fn of_attributes(config: &Config, is_response: bool) -> Self {
        let mut fields = Self { nodes: vec![Node::default()], paths: Vec::new(), llm: Vec::new() };
        let model = [LlmValue::MODEL_FIELD.to_owned()];
        for (id, attribute) in config.attributes.iter() {
            for source in attribute.sources().iter().filter(|it| it.is_of_response() == is_response)
            {
                let path = match source {
                    Source::Body(path) | Source::ResponseBody(path) => path.as_slice(),
                    Source::Llm(LlmValue::Model) => &model,
                    Source::Llm(count) => {
                        fields.llm.push((id, *count));
                        continue;
                    }
                    _ => continue,
                };
                fields.add(Self::ROOT, &mut path.iter().map(String::as_str), Role::Attribute(id));
                fields.paths.push((id, path.join(".")));
            }
        }
        fields
    }

    fn add_each(&mut self, paths: &str, role: Role) {
        paths.split(' ').for_each(|path| _ = self.add_dotted(Self::ROOT, path, role));
    }

    /// `path` is `field`, `list[].field` or `list[name=label].field`.
    fn add_count(&mut self, place: NodeId, path: &'static str, count: Count) {
        let mut add = |from, path, report| self.add_dotted(from, path, Role::Report(report));
        let mut parts = path.split(['[', ']']);
        let (Some(list), Some(filter), Some(field)) = (parts.next(), parts.next(), parts.next())
        else {
            add(place, path, Report::Count(count));
            return;
        };
        let item = add(place, list, Report::Item);
        let (name, label) = filter.split_once('=').unwrap_or_default();
        if !name.is_empty() {
            add(item, name, Report::Label);
        }
        add(item, field, Report::Summand(count, label));
    }

    fn add_dotted(&mut self, from: NodeId, path: &str, role: Role) -> NodeId {
        self.add(from, &mut path.split('.').filter(|name| !name.is_empty()), role)
    }

    fn add(&mut self, from: NodeId, path: &mut dyn Iterator<Item = &str>, role: Role) -> NodeId {
        let attribute = if let Role::Attribute(id) = role { Some(id) } else { None };
        let mut id = from;
        for name in path {
            let next = self.nodes.len();
            let Some(parent) = self.nodes.get_mut(id) else { break };
            parent.attributes.extend(attribute);
            id = parent.child(name.as_bytes()).unwrap_or(next);
            if id == next {
                let name = case_folded(name.as_bytes());
                parent.outlines |= outline(&name);
                parent.children.push((name, id));
                self.nodes.push(Node::default());
            }
        }
        if let Some(node) = self.nodes.get_mut(id).filter(|node| !node.roles.contains(&role)) {
            node.attributes.extend(attribute);
            node.roles.push(role);
        }
        id
    }

    #[inline(always)]
    pub fn node(&self, id: NodeId) -> Option<&Node> {
        self.nodes.get(id)
    }
}
