//! A CRI runtime that translates to the Docker Engine API.

mod backend;
mod cgroups;
mod container;
mod engine;
mod error;
mod events;
mod exec;
mod images;
mod logs;
mod mounts;
mod names;
mod pause;
mod pulled;
mod security;
mod spec;
mod stats;
mod stdio;
mod storage;
mod unified;
mod waiters;

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Context;
use clap::Parser;
use cri_api::Endpoint;
use cri_server_kit::cni::Cni;
use cri_server_kit::image_ref::ImageRef;
use cri_server_kit::{Server, Shim};
use examples_common::Shutdown;
use tokio_util::task::AbortOnDropHandle;

use crate::backend::DockerBackend;
use crate::engine::Engine;
use crate::images::Images;
use crate::logs::Inotify;
use crate::names::Mirror;
use crate::pulled::Pulled;

/// A CRI runtime on Docker Engine 25 or later, which must run on the same host.
#[derive(Parser)]
#[command(name = "docker-shim", version)]
struct Args {
    /// The socket to serve on: a path or a unix:// URL.
    #[arg(long, value_name = "SOCK")]
    listen: Endpoint,
    /// The directory for records. Its path also marks the Docker containers that are this shim's.
    #[arg(long, value_name = "DIR")]
    root: PathBuf,
    /// Docker's socket.
    #[arg(long, value_name = "SOCK", default_value = "/run/docker.sock")]
    docker: Endpoint,
    /// A registry that stands in for every other.
    #[arg(long, value_name = "URL")]
    registry_mirror: Option<Mirror>,
    /// The image of the container that holds a pod's namespaces.
    #[arg(long, value_name = "IMAGE", default_value = "registry.k8s.io/pause:3.10")]
    pause_image: ImageRef,
    /// The directory of CNI network configurations.
    #[arg(long, value_name = "DIR", default_value = "/etc/cni/net.d")]
    cni_conf_dir: PathBuf,
    /// The directory of CNI plugins.
    #[arg(long, value_name = "DIR", default_value = "/opt/cni/bin")]
    cni_bin_dir: PathBuf,
}

fn main() -> ExitCode {
    examples_common::run(serve)
}

async fn serve(args: Args, shutdown: Shutdown) -> anyhow::Result<()> {
    // bollard logs whole requests, which hold environment values.
    log::set_max_level(log::LevelFilter::Off);

    // The root's path is the label that marks this shim's Docker containers. It is made canonical,
    // so that every spelling of `--root` gives the same label.
    let made = DirBuilder::new().recursive(true).mode(0o700).create(&args.root);
    let root = made.and_then(|()| args.root.canonicalize());
    let root = root.with_context(|| format!("cannot use {} as the root", args.root.display()))?;
    let engine = Arc::new(Engine::new(args.docker, &root));
    let _events = AbortOnDropHandle::new(tokio::spawn(events::follow(engine.clone())));
    let pulled = Arc::new(Pulled::open(&root)?);
    let _pulls =
        AbortOnDropHandle::new(tokio::spawn(events::pulls(engine.clone(), pulled.clone())));
    let images = Images::new(engine.clone(), pulled, args.registry_mirror, args.pause_image);
    let inotify = Arc::new(Inotify::new().context("cannot watch Docker's logs with inotify")?);
    let _writes = AbortOnDropHandle::new(tokio::spawn(inotify.clone().dispatch()));
    let cni = Cni::new(root.join("cni")).conf_dir(args.cni_conf_dir).bin_dir(args.cni_bin_dir);
    let backend = DockerBackend::new(engine.clone(), images, cni, inotify).await;
    let shim = Shim::open(backend, root).await?;
    if let Err(error) = backend::remove_strays(&engine, &shim).await {
        tracing::warn!(%error, "cannot look for stray containers");
    }
    let server = Server::new(shim.clone()).reflection().systemd().bind(args.listen).await?;
    let served = server.serve(shutdown).await;
    shim.close().await;
    Ok(served?)
}
