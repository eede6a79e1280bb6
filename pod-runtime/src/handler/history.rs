//! What is known of a pod from before this agent started.

use std::sync::Arc;

use anyhow::Result;
use k8s_openapi::api::core::v1::PodStatus;

use crate::admit::last_allocated;
use crate::desired::DesiredPod;
use crate::host::Host;
use crate::reason::Reason;
use crate::record::{Record, Records};
use crate::sink::StatusSink;
use crate::spec::{ParsedPod, PodExt, is_uid, non_empty};
use crate::start_journal::StartJournal;
use crate::status::{has_run, is_terminal};
use crate::status_files::StatusFiles;

pub(crate) struct History {
    pub host: Arc<Host>,
    pub files: Arc<StatusFiles>,
    pub records: Arc<Records>,
    pub sinks: Vec<Arc<dyn StatusSink>>,
}

impl History {
    pub(super) fn is_over(&self, desired: &DesiredPod) -> bool {
        is_terminal(&self.last_status(desired))
    }

    pub(super) fn has_run(&self, desired: &DesiredPod) -> bool {
        has_run(&self.last_status(desired))
    }

    /// The pod with the resources that it was last allocated. Any resize is then checked in its
    /// first sync.
    pub(super) fn as_last_allocated(&self, desired: &DesiredPod) -> Arc<ParsedPod> {
        let earlier = last_allocated(&desired.pod, &self.last_status(desired));
        earlier.map_or_else(|| desired.pod.clone(), Arc::new)
    }

    pub(super) async fn open_record(&self, desired: &DesiredPod) -> Result<Arc<Record>> {
        let uid = desired.pod.uid();
        let journal = match self.files.is_inherited(uid) && is_uid(uid) {
            true => StartJournal::load(StartJournal::path(&self.host, uid)).await?,
            false => StartJournal::default(),
        };
        let status = self.last_status(desired);
        let record = Record::new(self.host.clone(), &self.sinks, desired.clone(), status, journal);
        self.records.insert(record.clone());
        self.files.claim(uid);
        Ok(record)
    }

    fn last_status(&self, desired: &DesiredPod) -> PodStatus {
        let listed = desired.pod.status.as_ref();
        let saved = self.files.inherited(desired.pod.uid());
        // No controller replaces a static pod, so one that an earlier agent rejected gets another
        // try.
        let saved = saved.filter(|saved| !desired.pod.is_static() || !was_rejected(saved));
        let ended = listed.filter(|status| is_terminal(status));
        ended.cloned().or(saved).or_else(|| listed.cloned()).unwrap_or_default()
    }
}

fn was_rejected(status: &PodStatus) -> bool {
    let reason = non_empty(&status.reason).map(Reason::from);
    // `Terminated` comes from a node shutdown, which is over now that the node has booted.
    reason == Some(Reason::Terminated)
        || (!has_run(status) && reason.is_some_and(|reason| reason != Reason::DeadlineExceeded))
}
