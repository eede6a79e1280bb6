//! A CSI driver that fails, loses answers and hangs, and that notes each rule that its caller
//! breaks.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::time::{Instant, sleep};
use tonic::transport::{Channel, Endpoint};
use tonic::{Request, Response, Status};
use tower::ServiceExt;

use crate::util::lock;
use crate::volume::csi::api::node_server::{Node, NodeServer};
use crate::volume::csi::api::*;

#[derive(Clone, Default)]
pub struct FaultyDriver(Arc<Mutex<State>>);

#[derive(Default)]
pub struct State {
    /// Draws the faults, if there are to be any.
    pub dice: Option<fastrand::Rng>,
    /// The calls that wait, by a part of their name.
    pub hung: Option<&'static str>,
    /// Whether publishing fails with a message that quotes the whole request.
    pub tattles: bool,
    pub skips_staging: bool,
    pub boot: u32,
    /// The volumes and target paths that are being worked on.
    pub pending: BTreeSet<String>,
    pub staged: BTreeMap<String, StageRequest>,
    /// By target path.
    pub published: BTreeMap<String, PublishRequest>,
    /// Each call that took effect.
    pub log: Vec<String>,
    /// Every call and its fate, with the simulation's own steps, to explain a failure.
    pub history: Vec<(Instant, String)>,
    pub violations: Vec<String>,
}

type Reply<T = Empty> = tonic::Result<Response<T>>;

impl FaultyDriver {
    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.0)
    }

    pub fn note(&self, what: String) {
        self.state().history.push((Instant::now(), what));
    }

    /// Speaks HTTP/2 through memory, which keeps the paused clock from running ahead.
    pub fn channel(&self) -> Channel {
        let server = NodeServer::new(self.clone());
        let dial = tower::service_fn(move |_| {
            let (near, far) = tokio::io::duplex(1 << 16);
            let server = server.clone();
            let service =
                hyper::service::service_fn(move |request: http::Request<hyper::body::Incoming>| {
                    server.clone().oneshot(request)
                });
            let http = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
            tokio::spawn(http.serve_connection(TokioIo::new(far), service));
            std::future::ready(Ok::<_, std::io::Error>(TokioIo::new(near)))
        });
        Endpoint::from_static("http://localhost").connect_with_connector_lazy(dial)
    }

    /// As in real drivers, the work goes on when the caller has gone.
    async fn perform(
        &self,
        call: String,
        key: String,
        effect: impl FnOnce(&mut State) -> tonic::Result<()> + Send + 'static,
    ) -> Reply {
        let label =
            format!("{call} {}", key.split('/').find(|it| it.starts_with("pod-")).unwrap_or(""));
        if !self.state().pending.insert(key.clone()) {
            self.note(format!("{label}: aborted"));
            return Err(Status::aborted("another call is pending"));
        }
        let roll =
            |below: u64| self.state().dice.as_mut().map_or(below - 1, |dice| dice.u64(..below));
        let fault = roll(12);
        let delay = Duration::from_millis(if fault == 0 { 150_000 } else { roll(400) });
        self.note(format!("{label}: begun with fault {fault}"));
        let boot = self.state().boot;
        let driver = self.clone();
        let work = tokio::spawn(async move {
            sleep(delay).await;
            while driver.is_hung(&call) {
                sleep(Duration::from_secs(1)).await;
            }
            let outcome = match fault {
                _ if driver.state().boot != boot => return Err(Status::unavailable("rebooted")),
                1 => Err(Status::internal("nothing was done")),
                _ => effect(&mut driver.state()),
            };
            driver.note(format!("{label}: {outcome:?}"));
            driver.state().log.extend(outcome.is_ok().then_some(call));
            sleep(Duration::from_millis(100)).await;
            if driver.state().boot == boot {
                driver.state().pending.remove(&key);
            }
            if fault == 2 { Err(Status::deadline_exceeded("the answer was lost")) } else { outcome }
        });
        work.await.unwrap().map(|()| Response::new(Empty {}))
    }

    fn is_hung(&self, call: &str) -> bool {
        self.state().hung.is_some_and(|part| call.contains(part))
    }
}

#[tonic::async_trait]
impl Node for FaultyDriver {
    async fn node_get_info(&self, _: Request<Empty>) -> Reply<NodeInfo> {
        Ok(Response::new(NodeInfo { node_id: "id".into(), ..NodeInfo::default() }))
    }

    async fn node_get_capabilities(&self, _: Request<Empty>) -> Reply<NodeCapabilities> {
        let offered = [
            Capability::StageUnstageVolume,
            Capability::ExpandVolume,
            Capability::SingleNodeMultiWriter,
        ];
        let entry = |it: Capability| node_capabilities::Entry {
            rpc: Some(node_capabilities::Rpc { r#type: it.into() }),
        };
        let offered = offered.into_iter().skip(self.state().skips_staging.into());
        Ok(Response::new(NodeCapabilities { capabilities: offered.map(entry).collect() }))
    }

    async fn node_stage_volume(&self, request: Request<StageRequest>) -> Reply {
        let request = request.into_inner();
        let id = request.volume_id.clone();
        let effect = move |state: &mut State| {
            state.staged.insert(request.volume_id.clone(), request);
            Ok(())
        };
        self.perform(format!("Stage {id}"), id, effect).await
    }

    async fn node_unstage_volume(&self, request: Request<UnstageRequest>) -> Reply {
        let id = request.into_inner().volume_id;
        let key = id.clone();
        let effect = move |state: &mut State| {
            if state.published.values().any(|it| it.volume_id == id) {
                state.violations.push(format!("{id} was unstaged while published"));
            }
            state.staged.remove(&id);
            Ok(())
        };
        self.perform(format!("Unstage {key}"), key, effect).await
    }

    async fn node_publish_volume(&self, request: Request<PublishRequest>) -> Reply {
        let request = request.into_inner();
        let call = format!("Publish {}", request.volume_id);
        let key = request.target_path.clone();
        let effect = move |state: &mut State| {
            if state.tattles {
                return Err(Status::internal(format!(
                    "{:?} {:?}",
                    request.secrets, request.volume_context
                )));
            }
            let staged = state.staged.get(&request.volume_id).map(|it| &it.staging_target_path);
            let expected = if state.skips_staging { Some("") } else { staged.map(String::as_str) };
            if expected != Some(&request.staging_target_path) {
                state.violations.push(format!("{} was published unstaged", request.volume_id));
            }
            std::fs::create_dir_all(&request.target_path).unwrap();
            state.published.insert(request.target_path.clone(), request);
            Ok(())
        };
        self.perform(call, key, effect).await
    }

    async fn node_unpublish_volume(&self, request: Request<UnpublishRequest>) -> Reply {
        let UnpublishRequest { volume_id, target_path } = request.into_inner();
        let key = target_path.clone();
        let effect = move |state: &mut State| {
            state.published.remove(&target_path);
            Ok(())
        };
        self.perform(format!("Unpublish {volume_id}"), key, effect).await
    }

    async fn node_expand_volume(&self, request: Request<ExpandRequest>) -> Reply {
        let ExpandRequest { volume_id, capacity_range, .. } = request.into_inner();
        let call = format!("Expand {volume_id} {}", capacity_range.unwrap().required_bytes);
        self.perform(call, volume_id, |_| Ok(())).await
    }

    async fn node_get_volume_stats(&self, _: Request<StatsRequest>) -> Reply<StatsResponse> {
        Err(Status::unimplemented("not offered"))
    }
}
