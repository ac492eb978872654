//! The fields that are wanted from a body, as a tree of their names.

use super::dialects::{HINTS, Hint, REPORTS, Report};
use crate::canonical::case_folded;
use crate::config::{AttributeId, Config, LlmCount, Source};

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
    pub llm: Vec<(AttributeId, LlmCount)>,
}

impl Fields {
    /// The document itself.
    pub const ROOT: NodeId = 0;

    pub fn of_requests(config: &Config) -> Self {
        Self::new(config, false, &HINTS.map(|(hint, paths)| (Role::Hint(hint), paths)))
    }

    pub fn of_responses(config: &Config) -> Self {
        Self::new(config, true, &REPORTS.map(|(report, paths)| (Role::Report(report), paths)))
    }

    fn new(config: &Config, is_response: bool, for_llm: &[(Role, &str)]) -> Self {
        let mut fields = Self { nodes: vec![Node::default()], paths: Vec::new(), llm: Vec::new() };
        for (id, attribute) in config.attributes.iter() {
            for source in attribute.sources().iter().filter(|it| it.is_of_response() == is_response)
            {
                match source {
                    Source::Body(path) | Source::ResponseBody(path) => {
                        fields.add(&mut path.iter().map(String::as_str), Role::Attribute(id));
                        fields.paths.push((id, path.join(".")));
                    }
                    Source::Llm(count) => fields.llm.push((id, *count)),
                    _ => {}
                }
            }
        }
        if !fields.llm.is_empty() {
            for (role, paths) in for_llm {
                paths.split(' ').for_each(|path| fields.add(&mut path.split('.'), *role));
            }
        }
        fields
    }

    fn add(&mut self, path: &mut dyn Iterator<Item = &str>, role: Role) {
        let attribute = if let Role::Attribute(id) = role { Some(id) } else { None };
        let mut id = Self::ROOT;
        for name in path {
            let next = self.nodes.len();
            let Some(parent) = self.nodes.get_mut(id) else { return };
            parent.attributes.extend(attribute);
            id = parent.child(name.as_bytes()).unwrap_or(next);
            if id == next {
                let name = case_folded(name.as_bytes());
                parent.outlines |= outline(&name);
                parent.children.push((name, id));
                self.nodes.push(Node::default());
            }
        }
        if let Some(node) = self.nodes.get_mut(id) {
            node.attributes.extend(attribute);
            node.roles.push(role);
        }
    }

    #[inline(always)]
    pub fn node(&self, id: NodeId) -> Option<&Node> {
        self.nodes.get(id)
    }
}
