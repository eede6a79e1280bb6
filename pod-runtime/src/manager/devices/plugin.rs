//! The calls to one device plugin.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::time::{Instant, sleep};
use tonic::Streaming;
use tonic::transport::Channel;

use super::api::device_plugin::device_plugin_client::DevicePluginClient;
use super::api::device_plugin::{self as api, Empty};
use super::state::{Candidates, Device, Ids};
use crate::grpc::{self, call};

/// How long the kubelet tries to connect to a plugin, which may register before it listens.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The kubelet's `KubeletPreStartContainerRPCTimeoutInSecs`. It gives the other calls no deadline.
const CALL_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_DEVICES: usize = 65_536;

/// What a plugin wants in a container's config.
pub(super) type Edits = api::ContainerAllocateResponse;

#[derive(Clone)]
pub(super) struct Plugin {
    client: DevicePluginClient<Channel>,
    options: api::DevicePluginOptions,
}

pub(super) struct DeviceLists(Streaming<api::ListAndWatchResponse>);

impl Plugin {
    pub async fn connect(socket: &Path) -> Result<Self> {
        let mut client = DevicePluginClient::new(grpc::connect(socket));
        let deadline = Instant::now() + CONNECT_TIMEOUT;
        loop {
            let options = client.get_device_plugin_options(Empty {});
            match call("GetDevicePluginOptions", CONNECT_TIMEOUT, options).await {
                Ok(options) => return Ok(Self { client, options }),
                Err(error) if Instant::now() >= deadline => return Err(error),
                Err(_) => sleep(Duration::from_millis(200)).await,
            }
        }
    }

    /// Calls `ListAndWatch`. It has no deadline, since a plugin may send nothing until it has found
    /// its devices.
    pub async fn watch(mut self) -> Result<DeviceLists> {
        let lists = self.client.list_and_watch(Empty {}).await;
        Ok(DeviceLists(
            lists.map_err(|status| grpc::failure("ListAndWatch", &status))?.into_inner(),
        ))
    }

    pub fn needs_pre_start(&self) -> bool {
        self.options.pre_start_required
    }

    /// Empty if the plugin has no preference, or there is no choice to make.
    pub async fn prefer(&mut self, among: Candidates, count: usize) -> Result<Vec<String>> {
        if !self.options.get_preferred_allocation_available || among.reusable.len() >= count {
            return Ok(Vec::new());
        }
        let container_requests = vec![api::ContainerPreferredAllocationRequest {
            available_device_ids: among.reusable.union(&among.free).cloned().collect(),
            must_include_device_ids: among.reusable.into_iter().collect(),
            allocation_size: count.try_into()?,
        }];
        let request = api::PreferredAllocationRequest { container_requests };
        let reply = self.client.get_preferred_allocation(request);
        let replies =
            call("GetPreferredAllocation", CALL_TIMEOUT, reply).await?.container_responses;
        Ok(replies.into_iter().next().unwrap_or_default().device_ids)
    }

    pub async fn allocate(&mut self, ids: &Ids) -> Result<Edits> {
        let device_ids = ids.iter().cloned().collect();
        let container_requests = vec![api::ContainerAllocateRequest { device_ids }];
        let reply = self.client.allocate(api::AllocateRequest { container_requests });
        let replies = call("Allocate", CALL_TIMEOUT, reply).await?.container_responses;
        replies.into_iter().next().context("Allocate answered for no container")
    }

    pub async fn pre_start(&mut self, ids: &Ids) -> Result<()> {
        let request = api::PreStartContainerRequest { device_ids: ids.iter().cloned().collect() };
        call("PreStartContainer", CALL_TIMEOUT, self.client.pre_start_container(request)).await?;
        Ok(())
    }
}

impl DeviceLists {
    pub async fn next(&mut self) -> Result<BTreeMap<String, Device>> {
        let list =
            self.0.message().await.map_err(|status| grpc::failure("ListAndWatch", &status))?;
        let devices = list.context("the plugin ended ListAndWatch")?.devices;
        ensure!(devices.len() <= MAX_DEVICES, "the plugin lists more than {MAX_DEVICES} devices");
        let devices = devices.into_iter().filter(|device| !device.id.is_empty()).map(|device| {
            let nodes = device.topology.unwrap_or_default().nodes;
            let numa_nodes = nodes.into_iter().map(|node| node.id).collect();
            (device.id, Device { healthy: device.health == "Healthy", numa_nodes })
        });
        Ok(devices.collect())
    }
}
