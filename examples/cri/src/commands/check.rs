//! `cri check`.

use anyhow::Result;
use cri_client::{Client, v1};
use cri_server_kit::contract::{self, Finding, Options, Outcome};
use serde_json::json;

use crate::output::{Output, warn};
use crate::terminal::shutdown_signal;

/// Where the contract's checks put their pods.
const NAMESPACE: &str = "cri-contract";

#[derive(Debug, clap::Args)]
#[command(after_help = "\
It pulls the image, and runs and removes pods of its own in the namespace cri-contract. Stop the
kubelet first, since that kills pods which it does not know. The exit status is 1 if a check fails.")]
pub struct Args {
    /// The image of the test containers
    #[arg(long, default_value = "busybox:1.36")]
    image: String,
    /// The image has no sh and sleep, so skip the checks that need them
    #[arg(long)]
    no_shell: bool,
    /// Run the pods on the node's network, so that no CNI plugin is needed
    #[arg(long)]
    host_network: bool,
    /// The pods' runtime handler
    #[arg(long, value_name = "NAME")]
    runtime_handler: Option<String>,
    /// The pods' cgroup parent [default: /cri_check.slice if the runtime says it uses systemd]
    #[arg(long, value_name = "PATH")]
    cgroup_parent: Option<String>,
    /// Run only the check with this name; repeat it for several
    #[arg(long, value_name = "CHECK")]
    only: Vec<String>,
    /// Leave out the check with this name; repeat it for several
    #[arg(long, value_name = "CHECK")]
    skip: Vec<String>,
}

pub async fn run(cri: &Client, args: Args, out: Output) -> Result<i32> {
    let version = cri.version().await?;
    let options = options(cri, args).await;
    let shutdown = shutdown_signal()?;
    if !out.json {
        out.line(format_args!("Checking {} {}", version.runtime_name, version.runtime_version))?;
    }
    let report = tokio::select! {
        report = contract::check(cri.raw(), &options) => report,
        status = shutdown => return remove_pods(cri).await.map(|()| status),
    };
    let printed = match out.json {
        true => out.objects(report.findings().iter().map(as_json)),
        false => report.to_string().lines().try_for_each(|line| out.line(line)),
    };
    // A closed pipe must not turn a failure into a success.
    if report.passed() { printed.map(|()| 0) } else { Ok(1) }
}

async fn options(cri: &Client, args: Args) -> Options {
    let mut linux = v1::LinuxPodSandboxConfig::new();
    linux.cgroup_parent = match args.cgroup_parent {
        Some(parent) => parent,
        None => match cri.cgroup_driver().await {
            Ok(Some(v1::CgroupDriver::Systemd)) => "/cri_check.slice".into(),
            _ => String::new(),
        },
    };
    if args.host_network {
        let namespaces = v1::NamespaceOption::new().with_network(v1::NamespaceMode::Node);
        let security = v1::LinuxSandboxSecurityContext::new().with_namespace_options(namespaces);
        linux.security_context = Some(security);
    }
    let options = Options::new(args.image)
        .shell(!args.no_shell)
        .runtime_handler(args.runtime_handler.unwrap_or_default())
        .pod_template(v1::PodSandboxConfig::new().with_linux(linux));
    let options = args.only.into_iter().fold(options, Options::only);
    args.skip.into_iter().fold(options, Options::skip)
}

/// Removes the pods that interrupted checks have left behind.
async fn remove_pods(cri: &Client) -> Result<()> {
    warn(format_args!("interrupted; removing the pods in {NAMESPACE}"));
    // A call that was cancelled may still be making its pod.
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    for sandbox in cri.sandboxes().await?.iter().filter(|it| it.pod.namespace == NAMESPACE) {
        cri.stop_sandbox(&sandbox.id).await?;
        cri.remove_sandbox(&sandbox.id).await?;
    }
    Ok(())
}

fn as_json(finding: &Finding) -> serde_json::Value {
    let (outcome, why) = match &finding.outcome {
        Outcome::Passed => ("passed", None),
        Outcome::Failed(why) => ("failed", Some(why)),
        Outcome::Skipped(why) => ("skipped", Some(why)),
        _ => ("unknown", None),
    };
    json!({ "name": finding.name, "rule": finding.rule, "outcome": outcome, "why": why })
}
