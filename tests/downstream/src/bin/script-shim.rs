//! A runtime whose containers are scripts that run inside it, such as `say hello sleep 5 exit 1`.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use cri_api::log::Stream;
use cri_api::v1::{PullImageRequest, Signal};
use cri_api::{Error, ImageId, Result, async_trait};
use cri_server_kit::backend::{
    Container, ContainerInfo, Exit, ImageInfo, Process, RuntimeInfo, Spawned,
};
use cri_server_kit::{Backend, Server, Shim};
use tokio::sync::watch;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let [endpoint, root] = &args[..] else {
        return Err("usage: script-shim ENDPOINT ROOT_FOLDER".into());
    };
    let server = Server::new(Shim::open(Scripts::default(), root).await?).bind(endpoint).await?;
    println!("{}", server.endpoint());
    Ok(server.serve(std::future::pending()).await?)
}

/// Scripts need no files, so an image is only a name that has been pulled.
#[derive(Default)]
struct Scripts {
    images: Mutex<BTreeSet<String>>,
}

fn image(name: &String) -> ImageInfo {
    ImageInfo::new(name, 1).with_repo_tags([name])
}

#[async_trait]
impl Backend for Scripts {
    fn info(&self) -> RuntimeInfo {
        RuntimeInfo::new("script-shim", "1.0.0")
    }

    async fn pull_image(&self, request: &PullImageRequest) -> Result<ImageId> {
        let name = &request.image().image;
        self.images.lock().unwrap().insert(name.clone());
        Ok(name.into())
    }

    async fn find_image(&self, name: &str) -> Result<Option<ImageInfo>> {
        Ok(self.images.lock().unwrap().get(name).map(image))
    }

    async fn list_images(&self) -> Result<Vec<ImageInfo>> {
        Ok(self.images.lock().unwrap().iter().map(image).collect())
    }

    async fn remove_image(&self, image: &ImageInfo) -> Result<()> {
        self.images.lock().unwrap().remove(image.id.as_str());
        Ok(())
    }

    async fn create_container(&self, container: &Container) -> Result<ContainerInfo> {
        parse(&container.command())?;
        Ok(ContainerInfo::new())
    }

    async fn start_container(&self, container: &Container) -> Result<Spawned> {
        let (container, script) = (container.clone(), parse(&container.command())?);
        let exit = watch::Sender::new(None);
        let (signals, mut signalled) = watch::channel(Signal::RuntimeDefault);
        let process = Script { exit: exit.subscribe(), signals };
        tokio::spawn(async move {
            exit.send_replace(Some(tokio::select! {
                exit = interpret(&container, script) => exit,
                Ok(()) = signalled.changed() => Exit::from(*signalled.borrow()),
            }));
        });
        Ok(Spawned::new(process))
    }
}

struct Script {
    exit: watch::Receiver<Option<Exit>>,
    signals: watch::Sender<Signal>,
}

#[async_trait]
impl Process for Script {
    async fn wait(&self) -> Result<Exit> {
        let mut exit = self.exit.clone();
        Ok(exit
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|exit| exit.clone())
            .unwrap_or_else(Exit::unknown))
    }

    async fn signal(&self, signal: Signal) -> Result<()> {
        self.signals.send_replace(signal);
        Ok(())
    }
}

enum Statement {
    Say(String),
    Sleep(u64),
    Exit(i32),
}

fn parse(words: &[String]) -> Result<Vec<Statement>> {
    let statement = |pair: &[String]| match pair {
        [verb, text] if verb == "say" => Some(Statement::Say(format!("{text}\n"))),
        [verb, seconds] if verb == "sleep" => seconds.parse().ok().map(Statement::Sleep),
        [verb, code] if verb == "exit" => code.parse().ok().map(Statement::Exit),
        _ => None,
    };
    let refuse = |pair| {
        Error::invalid_argument(format!("{pair:?} is not say WORD, sleep SECONDS or exit CODE"))
    };
    words.chunks(2).map(|pair| statement(pair).ok_or_else(|| refuse(pair))).collect()
}

async fn interpret(container: &Container, script: Vec<Statement>) -> Exit {
    for statement in script {
        match statement {
            Statement::Say(line) => {
                container.write_log(Stream::Stdout, SystemTime::now(), line.into()).await
            }
            Statement::Sleep(seconds) => tokio::time::sleep(Duration::from_secs(seconds)).await,
            Statement::Exit(code) => return Exit::code(code),
        }
    }
    Exit::code(0)
}
