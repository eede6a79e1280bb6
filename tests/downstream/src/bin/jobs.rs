//! Runs each command in a pod until it succeeds or has failed three times.

use cri_client::{Client, PodUid};
use downstream::{Job, controller};
use syncloop_core::Update;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let [endpoint, logs, image, commands @ ..] = &args[..] else {
        return Err("usage: jobs ENDPOINT LOG_FOLDER IMAGE COMMAND...".into());
    };
    let wanted = Update::set(commands.iter().enumerate().map(|(index, command)| {
        let job = Job {
            image: image.clone(),
            command: command.split_whitespace().map(String::from).collect(),
        };
        (PodUid::from(format!("job-{index}")), job)
    }));
    let cri = Client::connect(endpoint).await?;
    let (sync_loop, jobs) = controller(cri, Some(logs.into()), futures::stream::iter([wanted]));
    let all_finished = sync_loop.handle().all_finished();
    Ok(sync_loop.run(jobs, all_finished).await?)
}
