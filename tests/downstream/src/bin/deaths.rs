//! Prints the pod, exit code and last log lines of each container that dies, or is dead already.

use cri_client::Client;
use futures::{StreamExt, TryStreamExt};
use pleg::{Container, EventKind, Options, Pleg, Pod, Update};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let cri = Client::connect(std::env::args().nth(1).ok_or("usage: deaths ENDPOINT")?).await?;
    let mut updates =
        Pleg::spawn(cri.clone()).subscribe(Options::new().kinds([EventKind::Died]).replay(true));
    while let Some(update) = updates.next().await {
        match update {
            Update::Event(event) => {
                if let Some(container) = event.container() {
                    report(&cri, event.pod(), container).await;
                }
            }
            other => {
                eprintln!("fell behind, and may have missed deaths in {} pods", other.pods().len())
            }
        }
    }
    Ok(())
}

async fn report(cri: &Client, pod: &Pod, container: &Container) {
    let exit = container
        .exit()
        .map_or("unknown".into(), |exit| format!("{} ({})", exit.code, exit.reason));
    println!("{pod} {}: exit {exit}", container.name());
    if let Err(error) = print_last_lines(cri, container).await {
        println!("  no log: {error}");
    }
}

async fn print_last_lines(cri: &Client, container: &Container) -> cri_client::Result<()> {
    let mut lines = cri.logs(&container.id).tail(3).await?;
    while let Some(line) = lines.try_next().await? {
        println!("  {}", line.text());
    }
    Ok(())
}
