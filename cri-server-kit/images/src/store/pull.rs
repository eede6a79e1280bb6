//! A pull from a registry.

use std::fmt;
use std::sync::Arc;

use cri_api::v1::AuthConfig;
use cri_api::{Error, Result};
use futures::future::BoxFuture;
use futures::{FutureExt, Stream, StreamExt};
use tokio::sync::watch;

use super::attempt::Attempt;
use super::catalog::{Entry, Image};
use super::progress::{Progress, Reporter};
use super::state::State;
use crate::reference::ImageRef;
use crate::registry::Resolved;
use crate::source::Source;
use crate::util::unblock;

/// A pull, which runs when it is awaited and is cancelled when it is dropped.
///
/// # Errors
///
/// | Kind | Means |
/// |---|---|
/// | `InvalidArgument` | The name, the credentials, `hosts.toml` or the image's format is not valid |
/// | `NotFound` | The registry has no such image, or none for this platform |
/// | `Unauthenticated`, `PermissionDenied` | The registry refused the login |
/// | `Unknown`, starting `RegistryUnavailable` | It cannot be reached or stayed busy. The kubelet knows this form. |
/// | `DataLoss` | A part is corrupt, or an entry points outside its layer |
/// | `ResourceExhausted` | The disk is full |
#[must_use = "a pull does nothing until it is awaited"]
pub struct Pull {
    state: Arc<State>,
    name: String,
    auth: AuthConfig,
    progress: Reporter,
}

impl Pull {
    pub(super) fn new(state: Arc<State>, name: String) -> Self {
        Self { state, name, auth: AuthConfig::new(), progress: Reporter::default() }
    }

    /// Logs in with these credentials. They last for this pull, and are never stored.
    pub fn auth(mut self, auth: AuthConfig) -> Self {
        self.auth = auth;
        self
    }

    /// The pull's state whenever it changes, until the pull ends. A slow reader skips states but
    /// never the last, and does not slow the pull. There are none if the name still means a
    /// manifest that the store knows.
    pub fn progress(&self) -> impl Stream<Item = Progress> + Send + Unpin + use<> {
        let next = |mut states: watch::Receiver<Progress>| async move {
            states.changed().await.ok()?;
            let latest = states.borrow_and_update().clone();
            Some((latest, states))
        };
        futures::stream::unfold(self.progress.subscribe(), next).boxed()
    }

    async fn run(self) -> Result<Image> {
        let name: ImageRef = self.name.parse()?;
        let attempt = Attempt::new(self.state.clone(), self.progress);
        let fetched = fetch(&attempt, &self.state, &name, self.auth).await;
        let image = attempt.finish(fetched.map(|entry| vec![entry])).await?.pop();
        let image = image.ok_or_else(|| Error::internal("the pulled image was not stored"))?;
        tracing::info!(image = %name, id = %image.id, "pulled");
        Ok(image)
    }
}

async fn fetch(
    attempt: &Attempt,
    state: &Arc<State>,
    name: &ImageRef,
    auth: AuthConfig,
) -> Result<Entry> {
    let repository = {
        let state = state.clone();
        let name = name.clone();
        unblock(move || state.registries.repository(&name, &auth)).await?
    };
    let Resolved { digest, json } = repository.resolve(name).await?;
    let known = state.catalog().with_manifest(&digest);
    let mut entry = match known {
        Some(entry) => entry,
        None => {
            let json = match json {
                Some(json) => json,
                None => repository.manifest(&digest).await?,
            };
            attempt.fetch(&repository, &repository.resolve_platform(json).await?).await?
        }
    };
    entry.record.add_name(name, Some(&digest));
    Ok(entry)
}

impl IntoFuture for Pull {
    type Output = Result<Image>;
    type IntoFuture = BoxFuture<'static, Result<Image>>;

    fn into_future(self) -> Self::IntoFuture {
        self.run().boxed()
    }
}

impl fmt::Debug for Pull {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pull").field("name", &self.name).finish_non_exhaustive()
    }
}
