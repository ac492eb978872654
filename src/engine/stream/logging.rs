//! What the access log is told of a stream.

use std::rc::Rc;

use super::Stream;
use super::phase::Phase;
use crate::config::Enforcement;
use crate::engine::admit::Admission;
use crate::engine::contract::End;
use crate::engine::phases::Phases;
use crate::engine::settle::Progress;
use crate::telemetry::LogEntry;

impl Stream {
    /// Whether its line would lack a shadow's verdict if it were written now.
    pub fn awaits_shadow(&self) -> bool {
        let is_undecided = || self.admissions.iter().any(|it| it.verdict().is_none());
        self.inputs.logged.is_some()
            && matches!(self.phase, Phase::Upstream { .. })
            && is_undecided()
    }

    pub fn has_response(&self) -> bool {
        matches!(self.phase, Phase::Upstream { has_response: true, .. })
    }

    pub fn log_entry(
        &mut self,
        end: End,
        Phases { gatherer, cx, .. }: &Phases,
    ) -> Option<LogEntry> {
        let (mut values, logged, config) =
            (self.inputs.logged.take()?, gatherer.logged.as_ref()?, &*cx.config);
        self.note(end, config);
        let (progress, mut cost) = (self.phase.progress(None), None);
        if let Phase::Upstream { status, .. } = self.phase {
            let preview = self.metering.as_ref().map(|it| it.preview(status, &self.inputs, config));
            preview
                .iter()
                .for_each(|(of_response, _)| values.add(&mut [].into_iter(), logged, of_response));
            let final_costs = preview.as_ref().map(|(_, costs)| costs.as_slice());
            let checks = self.admissions.iter().flat_map(Admission::checks);
            cost = Progress { final_costs, ..progress }.cost(checks, config);
        }
        let shadows = self.admissions.iter().filter(|it| it.enforcement == Enforcement::Shadow);
        let shadows = &mut shadows.filter_map(|it| match it.verdict() {
            Some(verdict) => Some(Ok(&**verdict)),
            None => Some(Err(it.checks().first()?.rule)),
        });
        let enforced = self.verdict().filter(|_| !self.is_paused()).map(Rc::as_ref);
        Some(LogEntry::new(*values, enforced, shadows, cost, config))
    }
}
