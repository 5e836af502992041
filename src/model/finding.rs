//! What there is to say about a volume, and in which order.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Reason, text::printable};

/// A reason, with a sentence that names the cause and says what to do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub reason: Reason,
    pub message: String,
    pub severity: Severity,
}

/// Ordered from the gravest to the least grave.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// Somebody needs to act, so the volume is not `Ready`.
    Trouble,
    /// Somebody has probably made a mistake, but it stops nothing.
    Warning,
    /// Worth knowing, and there is nothing to do.
    Note,
}

impl Finding {
    /// Leaves room in a Kubernetes event, which holds 1 KiB.
    pub const LONGEST_MESSAGE: usize = 700;

    /// A trouble.
    pub fn new(reason: Reason, message: impl AsRef<str>) -> Self {
        Self {
            reason,
            message: printable(message.as_ref(), Self::LONGEST_MESSAGE),
            severity: Severity::Trouble,
        }
    }

    pub fn with_severity(self, severity: Severity) -> Self {
        Self { severity, ..self }
    }

    pub fn is_trouble(&self) -> bool {
        self.severity == Severity::Trouble
    }

    /// Whether the volume still grows as it would without this finding.
    pub fn is_advisory(&self) -> bool {
        let is_aside = matches!(
            self.reason,
            Reason::ManyAllocationGroups
                | Reason::PublishedOnClaim
                | Reason::UnknownSetting
                | Reason::IneffectiveSetting
        );
        is_aside && !self.is_trouble()
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.reason, self.message)
    }
}

/// A volume's findings, always worst first: by severity, and then in the order of [`Reason`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Findings(Vec<Finding>);

impl Findings {
    /// They are stored in the PV. Past this many, the least grave are dropped.
    const MAX: usize = 12;

    pub fn push(&mut self, finding: Finding) {
        if !self.0.contains(&finding) {
            self.0.push(finding);
            self.0
                .sort_by_key(|finding| (finding.severity, finding.reason));
            self.0.truncate(Self::MAX);
        }
    }

    pub fn first(&self) -> Option<&Finding> {
        self.0.first()
    }

    pub fn get(&self, reason: Reason) -> Option<&Finding> {
        self.iter().find(|finding| finding.reason == reason)
    }

    pub fn has(&self, reason: Reason) -> bool {
        self.get(reason).is_some()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Finding> {
        self.0.iter()
    }

    pub fn troubles(&self) -> impl Iterator<Item = &Finding> {
        self.iter().filter(|finding| finding.is_trouble())
    }

    pub fn to_text(&self) -> Vec<FindingText> {
        let text = |finding: &Finding| FindingText {
            reason: finding.reason.to_string(),
            message: finding.message.clone(),
        };
        self.iter().map(text).collect()
    }
}

impl Extend<Finding> for Findings {
    fn extend<I: IntoIterator<Item = Finding>>(&mut self, findings: I) {
        findings.into_iter().for_each(|finding| self.push(finding));
    }
}

impl FromIterator<Finding> for Findings {
    fn from_iter<I: IntoIterator<Item = Finding>>(findings: I) -> Self {
        let mut all = Self::default();
        all.extend(findings);
        all
    }
}

impl From<Finding> for Findings {
    fn from(finding: Finding) -> Self {
        Self(vec![finding])
    }
}

/// A finding as JSON has it. Its reason may be one that only a later release knows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FindingText {
    pub reason: String,
    pub message: String,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn troubles_come_first_and_the_gravest_of_them_before_the_rest() {
        let note = Finding::new(Reason::UnsupportedLayer, "").with_severity(Severity::Note);
        let troubles = [
            Reason::AwaitingApproval,
            Reason::InvalidPolicy,
            Reason::FilesystemErrors,
            Reason::InvalidPolicy,
        ];

        let findings: Findings = [note]
            .into_iter()
            .chain(troubles.map(|reason| Finding::new(reason, "")))
            .collect();

        let reasons: Vec<_> = findings
            .iter()
            .map(|finding| finding.reason.as_str())
            .collect();
        assert_eq!(
            reasons,
            [
                "FilesystemErrors",
                "InvalidPolicy",
                "AwaitingApproval",
                "UnsupportedLayer"
            ]
        );
    }
}
