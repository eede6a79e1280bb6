//! What containers say: their live output, and their last words.

use std::collections::HashMap;

use cri_api::ContainerId;
use k8s_openapi::api::core::v1::Pod;
use tokio::io::AsyncReadExt;
use tokio_util::task::AbortOnDropHandle;

use crate::console::subject;
use crate::node::Node;
use crate::observed::Instance;
use crate::spec::{PodExt, text};
use crate::volumes;

const MAX_MESSAGE: u64 = 4096;
const FALLBACK_LINES: u64 = 80;
const FALLBACK_BYTES: usize = 2048;

/// The tasks that copy a pod's logs to the console.
#[derive(Default)]
pub(super) struct Followers(HashMap<ContainerId, AbortOnDropHandle<()>>);

impl Followers {
    /// Starts showing a run's output, if the agent shows any and is not doing so yet.
    pub(super) fn follow(&mut self, node: &Node, pod: &Pod, name: &str, id: &ContainerId) {
        if !node.show_output || self.0.contains_key(id) {
            return;
        }
        let (logs, console) = (node.client.logs(id).follow(), node.console.clone());
        let subject = subject(pod, Some(name));
        let task = tokio::spawn(async move {
            let copy = async {
                let mut records = logs.await?;
                while let Some(batch) = records.next_batch().await? {
                    console.output(&subject, &batch).await;
                }
                Ok::<_, cri_api::Error>(())
            };
            if let Err(error) = copy.await {
                console.event(&subject, true, &format!("cannot show its output: {error}"));
            }
        });
        self.0.insert(id.clone(), AbortOnDropHandle::new(task));
    }

    /// Waits until all the output of a run that has ended is shown.
    pub(super) async fn drain(&mut self, id: &ContainerId) {
        if let Some(task) = self.0.get_mut(id) {
            let _ = task.await;
            self.0.remove(id);
        }
    }
}

/// What the run left in its termination message file or, if it asked for that, in its log.
pub(super) async fn last_words(node: &Node, pod: &Pod, run: &Instance) -> String {
    let mut bytes = Vec::new();
    let path = volumes::message_file(&node.host, pod.uid(), &run.name, run.attempt);
    if let Ok(file) = tokio::fs::File::open(path).await {
        let _ = file.take(MAX_MESSAGE).read_to_end(&mut bytes).await;
    }
    let from_log = pod.members().iter().any(|member| {
        let policy = text(&member.container.termination_message_policy);
        member.name() == run.name && policy == "FallbackToLogsOnError"
    });
    if bytes.is_empty()
        && from_log
        && run.exit_code != 0
        && let Ok(mut records) = node.client.logs(&run.id).tail(FALLBACK_LINES).await
    {
        while let Ok(Some(batch)) = records.next_batch().await {
            batch.iter().for_each(|record| record.write_to(&mut bytes));
            bytes.drain(..bytes.len().saturating_sub(FALLBACK_BYTES));
        }
    }
    String::from_utf8_lossy(&bytes).into()
}
