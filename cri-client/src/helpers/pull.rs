use cri_api::rpc::Rpc;
use cri_api::{Context, Error, ImageId, Result, v1};
use futures::future::BoxFuture;

use crate::client::Client;
use crate::types::required;

/// When to ask the registry for an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub enum PullPolicy {
    /// Every time.
    Always,
    /// Only if the image is not on the node.
    IfNotPresent,
    /// Never: an image that is not on the node is `NotFound`.
    Never,
}

/// # Pulling
impl Client {
    /// Pulls an image. Await the result for the image's id.
    ///
    /// A pull has no deadline, unless the client has [one of its own](Self::with_timeout).
    ///
    /// ```no_run
    /// # async fn example(cri: cri_client::Client) -> cri_client::Result<()> {
    /// let id = cri.pull("nginx:1.27").policy(cri_client::PullPolicy::IfNotPresent).await?;
    /// # Ok(()) }
    /// ```
    pub fn pull(&self, image: impl Into<v1::ImageSpec>) -> Pull {
        Pull {
            client: self.clone(),
            request: v1::PullImageRequest::new().with_image(image),
            policy: PullPolicy::Always,
        }
    }
}

/// Made by [`Client::pull`].
#[derive(Clone, Debug)]
#[must_use = "a pull does nothing until it is awaited"]
pub struct Pull {
    client: Client,
    request: v1::PullImageRequest,
    policy: PullPolicy,
}

impl Pull {
    /// The default is [`PullPolicy::Always`].
    pub fn policy(mut self, policy: PullPolicy) -> Self {
        self.policy = policy;
        self
    }

    /// Credentials for the registry.
    pub fn auth(mut self, auth: v1::AuthConfig) -> Self {
        self.request.auth = Some(auth);
        self
    }

    /// The sandbox that the image is for, from which some runtimes choose a snapshotter.
    pub fn sandbox_config(mut self, config: v1::PodSandboxConfig) -> Self {
        self.request.sandbox_config = Some(config);
        self
    }

    async fn send(self) -> Result<ImageId> {
        let spec = self.request.image().clone();
        if self.policy != PullPolicy::Always {
            if let Some(image) = self.client.image_status(spec.clone()).await? {
                return Ok(image.id);
            }
            if self.policy == PullPolicy::Never {
                let problem = format!(
                    "image {:?} is not on the node, and the pull policy is Never",
                    spec.image
                );
                return Err(self.client.annotate(Rpc::ImageStatus, Error::not_found(problem)));
            }
        }
        let reply = self.client.raw().pull_image(&Context::new(), self.request).await?;
        let pulled =
            self.client.check(Rpc::PullImage, || required("image_ref", reply.image_ref))?;
        if !pulled.contains('@') {
            return Ok(pulled.into());
        }
        // cri-dockerd and some releases of CRI-O answer with `name@digest`, which is not the id.
        let image = self.client.image_status(spec.with_image(&pulled)).await?;
        Ok(image.map_or_else(|| pulled.into(), |image| image.id))
    }
}

impl IntoFuture for Pull {
    type Output = Result<ImageId>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.send())
    }
}
