//! Filtered lists. Chain the conditions, which must all hold, then await the result.
//!
//! A list is whole or it is an error. It comes from the streamed RPC where the runtime offers that,
//! so the message limit does not bound its length.

use cri_api::rpc::Rpc;
use cri_api::v1::{self, ContainerState, PodSandboxState};
use cri_api::{ContainerId, Context, Error, PodUid, Result, SandboxId, labels};
use futures::future::BoxFuture;

use crate::client::Client;
use crate::types::{Container, Image, Sandbox};

/// # Lists
impl Client {
    /// Lists containers, in any state unless filtered.
    ///
    /// ```no_run
    /// # async fn example(cri: cri_client::Client) -> cri_client::Result<()> {
    /// for container in cri.containers().running().namespace("shop").await? {
    ///     println!("{} {}", container.id.short(), container.name);
    /// }
    /// # Ok(()) }
    /// ```
    pub fn containers(&self) -> Containers {
        Containers { client: self.clone(), filter: Default::default() }
    }

    /// Lists pod sandboxes, in any state unless filtered.
    ///
    /// ```no_run
    /// # async fn example(cri: cri_client::Client) -> cri_client::Result<()> {
    /// for sandbox in cri.sandboxes().ready().label("app", "web").await? {
    ///     println!("{}", sandbox.pod);
    /// }
    /// # Ok(()) }
    /// ```
    pub fn sandboxes(&self) -> Sandboxes {
        Sandboxes { client: self.clone(), filter: Default::default() }
    }

    /// Lists the images on the node.
    ///
    /// ```no_run
    /// # async fn example(cri: cri_client::Client) -> cri_client::Result<()> {
    /// let bytes: u64 = cri.images().await?.iter().map(|image| image.size).sum();
    /// # Ok(()) }
    /// ```
    pub fn images(&self) -> Images {
        Images { client: self.clone() }
    }

    /// Lists what running containers use.
    ///
    /// ```no_run
    /// # async fn example(cri: cri_client::Client) -> cri_client::Result<()> {
    /// for stats in cri.list_container_stats().await? {
    ///     let bytes = stats.memory().working_set_bytes().value;
    ///     println!("{}: {bytes}", stats.attributes().metadata().name);
    /// }
    /// # Ok(()) }
    /// ```
    pub fn list_container_stats(&self) -> ContainerStatsList {
        ContainerStatsList { client: self.clone(), filter: Default::default() }
    }

    /// Lists what ready sandboxes use.
    ///
    /// ```no_run
    /// # async fn example(cri: cri_client::Client) -> cri_client::Result<()> {
    /// for stats in cri.list_sandbox_stats().namespace("shop").await? {
    ///     println!("{} processes", stats.linux().process().process_count().value);
    /// }
    /// # Ok(()) }
    /// ```
    pub fn list_sandbox_stats(&self) -> SandboxStatsList {
        SandboxStatsList { client: self.clone(), filter: Default::default() }
    }

    fn check_items<M, T: TryFrom<M, Error = Error>>(
        &self,
        rpc: Rpc,
        items: Vec<M>,
    ) -> Result<Vec<T>> {
        self.check(rpc, || {
            // Collecting into a `Result` would lose the length, and grow the list step by step.
            let mut checked = Vec::with_capacity(items.len());
            for item in items {
                checked.push(item.try_into()?);
            }
            Ok(checked)
        })
    }
}

/// Declares a list with the conditions that every filter has.
macro_rules! filtered_list {
    ($(#[$doc:meta])* $name:ident, $filter:ty, $id:ty) => {
        $(#[$doc])*
        #[derive(Clone, Debug)]
        #[must_use = "a list does nothing until it is awaited"]
        pub struct $name {
            client: Client,
            filter: $filter,
        }

        impl $name {
            /// Only the one with this id. Most runtimes also take a unique prefix.
            pub fn id(mut self, id: impl Into<$id>) -> Self {
                self.filter.id = id.into().into();
                self
            }

            /// Only those with this label.
            pub fn label(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
                self.filter.label_selector.insert(key.into(), value.into());
                self
            }

            /// Only those of this pod, by the label that the kubelet sets.
            pub fn pod_uid(self, uid: impl Into<PodUid>) -> Self {
                self.label(labels::POD_UID, uid.into())
            }

            /// Only those of pods with this name, by the label that the kubelet sets.
            pub fn pod_name(self, name: impl Into<String>) -> Self {
                self.label(labels::POD_NAME, name)
            }

            /// Only those in this namespace, by the label that the kubelet sets.
            pub fn namespace(self, namespace: impl Into<String>) -> Self {
                self.label(labels::POD_NAMESPACE, namespace)
            }
        }
    };
}

macro_rules! awaits {
    ($name:ident -> $item:ty, |$list:ident| $fetch:expr) => {
        impl IntoFuture for $name {
            type Output = Result<Vec<$item>>;
            type IntoFuture = BoxFuture<'static, Self::Output>;

            fn into_future(self) -> Self::IntoFuture {
                let $list = self;
                Box::pin(async move { $fetch })
            }
        }
    };
}

filtered_list! {
    /// Made by [`Client::containers`].
    Containers, v1::ContainerFilter, ContainerId
}

impl Containers {
    /// Only those in this state.
    pub fn state(mut self, state: ContainerState) -> Self {
        self.filter.state = Some(state.into());
        self
    }

    /// Only those that run.
    pub fn running(self) -> Self {
        self.state(ContainerState::Running)
    }

    /// Only those that have exited.
    pub fn exited(self) -> Self {
        self.state(ContainerState::Exited)
    }

    /// Only those in this sandbox.
    pub fn sandbox(mut self, id: impl Into<SandboxId>) -> Self {
        self.filter.pod_sandbox_id = id.into().into();
        self
    }
}

awaits!(Containers -> Container, |list| {
    let request = v1::ListContainersRequest::new().with_filter(list.filter);
    let reply = list.client.raw().list_containers(&Context::new(), request).await?;
    list.client.check_items(Rpc::ListContainers, reply.containers)
});

filtered_list! {
    /// Made by [`Client::sandboxes`].
    Sandboxes, v1::PodSandboxFilter, SandboxId
}

impl Sandboxes {
    /// Only those in this state.
    pub fn state(mut self, state: PodSandboxState) -> Self {
        self.filter.state = Some(state.into());
        self
    }

    /// Only those that are ready.
    pub fn ready(self) -> Self {
        self.state(PodSandboxState::Ready)
    }
}

awaits!(Sandboxes -> Sandbox, |list| {
    let request = v1::ListPodSandboxRequest::new().with_filter(list.filter);
    let reply = list.client.raw().list_pod_sandbox(&Context::new(), request).await?;
    list.client.check_items(Rpc::ListPodSandbox, reply.items)
});

filtered_list! {
    /// Made by [`Client::list_container_stats`].
    ContainerStatsList, v1::ContainerStatsFilter, ContainerId
}

impl ContainerStatsList {
    /// Only those in this sandbox.
    pub fn sandbox(mut self, id: impl Into<SandboxId>) -> Self {
        self.filter.pod_sandbox_id = id.into().into();
        self
    }
}

awaits!(ContainerStatsList -> v1::ContainerStats, |list| {
    let request = v1::ListContainerStatsRequest::new().with_filter(list.filter);
    Ok(list.client.raw().list_container_stats(&Context::new(), request).await?.stats)
});

filtered_list! {
    /// Made by [`Client::list_sandbox_stats`].
    SandboxStatsList, v1::PodSandboxStatsFilter, SandboxId
}

awaits!(SandboxStatsList -> v1::PodSandboxStats, |list| {
    let request = v1::ListPodSandboxStatsRequest::new().with_filter(list.filter);
    Ok(list.client.raw().list_pod_sandbox_stats(&Context::new(), request).await?.stats)
});

/// Made by [`Client::images`].
///
/// containerd ignores CRI's image filter, so there is none here; use [`Client::image_status`].
#[derive(Clone, Debug)]
#[must_use = "a list does nothing until it is awaited"]
pub struct Images {
    client: Client,
}

awaits!(Images -> Image, |list| {
    let reply = list.client.raw().list_images(&Context::new(), v1::ListImagesRequest::new()).await?;
    list.client.check_items(Rpc::ListImages, reply.images)
});
