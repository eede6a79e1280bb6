//! What the checks found.

use std::fmt;

/// The result of each check. It prints as a table, with the reason under each failure.
#[derive(Clone, Debug)]
#[must_use = "a report fails no test until `assert_passed` is called"]
pub struct Report {
    findings: Vec<Finding>,
}

/// The result of one check.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Finding {
    /// Its name, as [`Options::only`](super::Options::only) and `skip` take it.
    pub name: &'static str,
    /// The rule that it tests.
    pub rule: &'static str,
    /// How it went.
    pub outcome: Outcome,
}

/// How a check went.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// The runtime kept the rule.
    Passed,
    /// It did not, in the way described.
    Failed(String),
    /// The rule does not apply, for the reason given.
    Skipped(String),
}

impl Report {
    pub(super) fn new(findings: Vec<Finding>) -> Self {
        Self { findings }
    }

    /// Every check, always in the same order.
    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }

    /// The checks that failed.
    pub fn failures(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|finding| matches!(finding.outcome, Outcome::Failed(_)))
    }

    /// Whether no check failed.
    pub fn passed(&self) -> bool {
        self.failures().next().is_none()
    }

    /// For use in a test.
    ///
    /// # Panics
    ///
    /// With the whole report, if a check failed.
    #[track_caller]
    pub fn assert_passed(&self) {
        assert!(self.passed(), "the runtime breaks the CRI contract\n{self}");
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = self.findings.iter().map(|finding| finding.name.len()).max().unwrap_or(0);
        for Finding { name, rule, outcome } in &self.findings {
            match outcome {
                Outcome::Passed => writeln!(f, "ok    {name:width$}  {rule}")?,
                Outcome::Skipped(why) => writeln!(f, "skip  {name:width$}  ({why})")?,
                Outcome::Failed(why) => writeln!(f, "FAIL  {name:width$}  {rule}\n      -> {why}")?,
            }
        }
        let passed = self.findings.iter().filter(|found| found.outcome == Outcome::Passed).count();
        let failed = self.failures().count();
        let skipped = self.findings.len() - passed - failed;
        write!(f, "{passed} passed, {failed} failed, {skipped} skipped")
    }
}
