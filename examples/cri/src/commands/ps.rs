//! `cri ps`.

use std::collections::{BTreeMap, HashMap};
use std::time::SystemTime;

use anyhow::Result;
use cri_client::{Client, Container, ImageId, PodIdentity, Sandbox};
use serde::Serialize;

use super::state_name;
use crate::output::Output;
use crate::select::Selector;
use crate::table::Align::{Left, Right};
use crate::table::{self, age};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Include containers that do not run
    #[arg(long, short)]
    all: bool,
    /// Print only the full ids
    #[arg(long, short)]
    quiet: bool,
    #[command(flatten)]
    selector: Selector,
}

#[derive(Serialize)]
struct Row<'a> {
    id: &'a str,
    name: &'a str,
    attempt: u32,
    state: &'static str,
    #[serde(with = "cri_client::cri_api::time::rfc3339")]
    created_at: SystemTime,
    image: &'a str,
    /// `None` if the runtime has lost the container's sandbox.
    pod: Option<&'a PodIdentity>,
    sandbox_id: &'a str,
    labels: &'a BTreeMap<String, String>,
}

pub async fn run(cri: &Client, args: Args, out: Output) -> Result<i32> {
    let containers = if args.all { cri.containers() } else { cri.containers().running() };
    // Only the kubelet labels a container with its pod, but every sandbox names it.
    let (mut containers, sandboxes) =
        tokio::try_join!(containers.into_future(), cri.sandboxes().into_future())?;
    let sandboxes: HashMap<_, _> = sandboxes.iter().map(|sandbox| (&sandbox.id, sandbox)).collect();
    let sandbox = |container: &Container| sandboxes.get(&container.sandbox_id).copied();
    containers.retain(|container| {
        sandbox(container).map_or(args.selector.is_empty(), |it| args.selector.matches_sandbox(it))
    });
    containers.sort_by_cached_key(|container| {
        let pod = sandbox(container).map(|it| (&it.pod.namespace, &it.pod.name));
        (pod, container.name.clone(), container.created_at)
    });

    let rows = containers.iter().map(|container| row(container, sandbox(container)));
    if out.json {
        out.objects(rows)?;
    } else if args.quiet {
        containers.iter().try_for_each(|container| out.line(&container.id))?;
    } else {
        let columns = [
            ("CONTAINER", Left),
            ("POD", Left),
            ("NAME", Left),
            ("STATE", Left),
            ("ATTEMPT", Right),
            ("AGE", Right),
            ("IMAGE", Left),
        ];
        let cells = containers.iter().zip(rows).map(|(container, row)| {
            [
                container.id.short().into(),
                row.pod.map_or("-".into(), ToString::to_string),
                row.name.into(),
                row.state.into(),
                row.attempt.to_string(),
                age(row.created_at),
                short_image(row.image),
            ]
        });
        out.write((table::lines(columns, cells).join("\n") + "\n").as_bytes())?;
    }
    Ok(0)
}

fn row<'a>(container: &'a Container, sandbox: Option<&'a Sandbox>) -> Row<'a> {
    let image = &container.image;
    Row {
        id: &container.id,
        name: &container.name,
        attempt: container.attempt,
        state: state_name(container.state),
        created_at: container.created_at,
        image: match image.user_specified_image.as_str() {
            "" => &image.image,
            name => name,
        },
        pod: sandbox.map(|sandbox| &sandbox.pod),
        sandbox_id: &container.sandbox_id,
        labels: &container.labels,
    }
}

fn short_image(image: &str) -> String {
    if image.starts_with("sha256:") { ImageId::from(image).short().into() } else { image.into() }
}
