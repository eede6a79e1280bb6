use std::time::Duration;

use cri_client::{Client, ErrorKind};
use cri_server_kit::contract::{self, Options, Outcome};
use futures::TryStreamExt;

use crate::program::ScriptShim;

#[tokio::test]
async fn keeps_the_contract() {
    let shim = ScriptShim::start().await;
    let cri = Client::connect(&shim.endpoint).await.unwrap();
    let report = contract::check(&cri, &Options::new("script:1").shell(false)).await;
    report.assert_passed();
    assert!(report.findings().iter().any(|finding| finding.outcome == Outcome::Passed));
}

#[tokio::test]
async fn logs_and_stops_a_script() -> cri_client::Result<()> {
    let shim = ScriptShim::start().await;
    let cri = Client::connect(&shim.endpoint).await?;
    let run = cri.run("script:1").log_directory(&shim.logs);
    let id = run.clone().command(["say", "hello", "sleep", "3600"]).await?.container_id;
    let mut lines = cri.logs(&id).follow().await?;
    assert_eq!(lines.try_next().await?.unwrap().text(), "hello");
    cri.stop_container(&id, Duration::from_secs(60)).await?;
    assert_eq!(cri.wait_for_exit(&id).await?.exit_code, Some(143));
    assert_eq!(lines.try_next().await?, None);

    let refusal = run.command(["dance"]).await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::InvalidArgument);
    assert!(refusal.message().contains("dance"), "{refusal}");
    Ok(())
}
