//! What is needed of a request after it has been let through, when Envoy no longer shows it.

use std::cell::{OnceCell, RefCell};

use super::attributes::Attributes;
use super::view::{HeaderLines, Known, Request};
use crate::config::{AttributeId, Config};

type Lines = Vec<Vec<u8>>;

/// A request's answers to the questions that were put to it. To any other it has none.
#[derive(Default)]
pub struct RequestCopy<'a> {
    original: Option<&'a dyn Request>,
    answers: RefCell<Vec<(String, Lines)>>,
    is_inside_envoy: bool,
    given: Vec<(AttributeId, Known)>,
}

impl RequestCopy<'_> {
    /// Keeps all that `read` needs.
    pub fn of(request: &dyn Request, config: &Config, read: &dyn Fn(&Attributes)) -> Self {
        let recorder = RequestCopy {
            original: Some(request),
            answers: RefCell::default(),
            is_inside_envoy: request.is_inside_envoy(),
            given: request.given_values().to_vec(),
        };
        read(&Attributes::new(config, &recorder));
        let RequestCopy { answers, is_inside_envoy, given, .. } = recorder;
        Self { original: None, answers, is_inside_envoy, given }
    }

    /// For a property that has got this value since the copy was made.
    pub fn set_property(&mut self, path: &[&str], value: Lines) {
        let (question, answers) =
            (["property", &path.join("\0")].join(" "), self.answers.get_mut());
        answers.retain(|(known, _)| *known != question);
        answers.push((question, value));
    }

    fn answer(&self, question: [&str; 2], ask: &dyn Fn(&dyn Request) -> Lines) -> Lines {
        let (question, mut answers) = (question.join(" "), self.answers.borrow_mut());
        match (answers.iter().find(|(it, _)| *it == question), self.original) {
            (Some((_, answer)), _) => answer.clone(),
            (None, Some(original)) => answers.push_mut((question, ask(original))).1.clone(),
            (None, None) => Vec::new(),
        }
    }
}

impl Request for RequestCopy<'_> {
    fn header(&self, name: &str) -> Option<Vec<u8>> {
        self.answer(["header", name], &|it| Vec::from_iter(it.header(name))).pop()
    }

    fn header_lines(&self, name: &str) -> HeaderLines {
        // Asking the original fetches all of its headers, so that is done once for both.
        let both = OnceCell::new();
        let lines = |original: &dyn Request| both.get_or_init(|| original.header_lines(name));
        HeaderLines {
            exact: self.answer(["lines", name], &|it| lines(it).exact.clone()),
            alike: self.answer(["alike", name], &|it| lines(it).alike.clone()),
        }
    }

    fn remote_address(&self) -> Option<Vec<u8>> {
        self.answer(["address", ""], &|it| Vec::from_iter(it.remote_address())).pop()
    }

    fn route(&self) -> Option<Vec<u8>> {
        self.answer(["route", ""], &|it| Vec::from_iter(it.route())).pop()
    }

    fn property(&self, path: &[&str]) -> Lines {
        self.answer(["property", &path.join("\0")], &|it| it.property(path))
    }

    fn metadata_keys(&self, filter: &str) -> Lines {
        self.answer(["keys", filter], &|it| it.metadata_keys(filter))
    }

    fn is_inside_envoy(&self) -> bool {
        self.is_inside_envoy
    }

    fn given_values(&self) -> &[(AttributeId, Known)] {
        &self.given
    }
}
