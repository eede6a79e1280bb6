//! A handler that writes down each step and behaves as its spec says.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::{Stream, stream};
use syncloop_core::*;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

pub type Name = &'static str;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Does {
    #[default]
    Succeed,
    Take(u64),
    Hang,
    /// This many times, then it succeeds.
    Fail(u32),
    Panic,
    ComeBackIn(u64),
    Finish,
    WaitOutGrace,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Spec {
    pub version: u32,
    pub name: Option<Name>,
    pub deletion: Option<u64>,
    pub grace: Option<u64>,
    /// Admission lets in a total weight of 10.
    pub weight: u32,
    pub admit: Does,
    pub read: Does,
    pub sync: Does,
    pub terminate: Does,
    pub clean_up: Does,
}

pub fn version(version: u32) -> Spec {
    Spec { version, ..Spec::default() }
}

pub fn syncs(sync: Does) -> Spec {
    Spec { sync, ..Spec::default() }
}

pub fn terminates(terminate: Does) -> Spec {
    Spec { terminate, ..Spec::default() }
}

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// Lets everything happen that needs no time to pass.
pub async fn settle() {
    sleep(Duration::from_millis(1)).await;
}

pub fn channel<T: Send>() -> (mpsc::UnboundedSender<T>, impl Stream<Item = T> + Send) {
    let (sender, mut receiver) = mpsc::unbounded_channel();
    (sender, stream::poll_fn(move |cx| receiver.poll_recv(cx)))
}

#[derive(Clone, Default)]
pub struct Log(Arc<Mutex<Vec<(Instant, String)>>>);

impl Log {
    pub fn push(&self, line: impl Into<String>) {
        self.0.lock().unwrap().push((Instant::now(), line.into()));
    }

    /// The lines since the last call.
    pub async fn take(&self) -> Vec<String> {
        settle().await;
        self.0.lock().unwrap().drain(..).map(|(_, line)| line).collect()
    }

    /// The time from each line to the next.
    pub fn gaps(&self) -> Vec<Duration> {
        self.0.lock().unwrap().windows(2).map(|pair| pair[1].0 - pair[0].0).collect()
    }
}

#[derive(Clone, Default)]
pub struct Scripted {
    pub log: Log,
    /// What housekeeping finds, once; `hang` makes it hang.
    pub leftovers: Arc<Mutex<Vec<Name>>>,
}

async fn act(does: Does, failures: u32, grace: Option<&Grace>) -> Result<Outcome, String> {
    match does {
        Does::Take(seconds) => sleep(secs(seconds)).await,
        Does::Hang => std::future::pending().await,
        Does::Fail(times) if failures < times => return Err(format!("failure {}", failures + 1)),
        Does::Panic => panic!("as told"),
        Does::ComeBackIn(seconds) => return Ok(Outcome::after(secs(seconds))),
        Does::Finish => return Ok(Outcome::finished()),
        Does::WaitOutGrace => grace.unwrap().expired().await,
        Does::Succeed | Does::Fail(_) => {}
    }
    Ok(Outcome::done())
}

impl Handler for Scripted {
    type Key = Name;
    type Spec = Spec;
    /// How many syncs the instance has begun.
    type State = u32;
    type Error = String;

    fn exclusive_name(_: &Name, spec: &Spec) -> Option<String> {
        assert_ne!(spec.read, Does::Panic, "unreadable");
        spec.name.map(String::from)
    }

    fn deletion(spec: &Spec) -> Option<Duration> {
        spec.deletion.map(secs)
    }

    fn grace_period(spec: &Spec) -> Option<Duration> {
        spec.grace.map(secs)
    }

    fn admit(&self, candidate: &Admission<'_, Self>) -> Result<(), Reason> {
        assert_ne!(candidate.spec().admit, Does::Panic, "undecided");
        if candidate.spec().weight == 0 {
            return Ok(());
        }
        let used: u32 = candidate.admitted().iter().map(|it| it.spec().unwrap().weight).sum();
        let fits = used + candidate.spec().weight <= 10;
        if fits { Ok(()) } else { Err(Reason::new("Full", format!("{used} in use"))) }
    }

    async fn sync(&self, step: &Step<Self>, syncs: &mut u32) -> Result<Outcome, String> {
        *syncs += 1;
        self.log.push(format!("sync {} v{}", step.key(), step.spec().version));
        act(step.spec().sync, step.failures(), None).await
    }

    async fn terminate(&self, ending: &Ending<Self>, _: &mut u32) -> Result<(), String> {
        let left = ending.grace().remaining().as_secs_f32().round();
        self.log.push(format!("terminate {}: {}, {left}s", ending.key(), ending.cause()));
        let does = ending.spec().map_or(Does::Take(1), |spec| spec.terminate);
        act(does, ending.failures(), Some(ending.grace())).await.map(drop)
    }

    async fn clean_up(&self, ending: &Ending<Self>, syncs: &mut u32) -> Result<(), String> {
        self.log.push(format!("clean up {} after {syncs}", ending.key()));
        let does = ending.spec().map_or(Does::Succeed, |spec| spec.clean_up);
        act(does, ending.failures(), None).await.map(drop)
    }

    async fn housekeep(&self, handle: &Handle<Name, Spec>) -> Result<(), String> {
        let found = std::mem::take(&mut *self.leftovers.lock().unwrap());
        if found == ["hang"] {
            std::future::pending().await
        }
        found.into_iter().for_each(|key| _ = handle.terminate_orphan(key, secs(1)));
        Ok(())
    }
}

pub type Loop = SyncLoop<Scripted>;

/// A running loop with the source `test`.
pub struct Rig {
    pub handler: Scripted,
    pub log: Log,
    pub feed: Feed<Name, Spec>,
    pub handle: Handle<Name, Spec>,
    pub task: JoinHandle<Result<(), ShutdownError>>,
    stop: oneshot::Sender<()>,
}

impl Rig {
    pub fn new() -> Self {
        Self::start(Loop::new().resync_every(Duration::MAX))
    }

    pub fn start(mut sync_loop: Loop) -> Self {
        let (feed, handle) = (sync_loop.feed("test"), sync_loop.handle());
        let handler = Scripted::default();
        let (stop, stopped) = oneshot::channel();
        let task = tokio::spawn(sync_loop.run(handler.clone(), stopped));
        Self { log: handler.log.clone(), handler, feed, handle, task, stop }
    }

    /// Returns what the update leads to at once.
    pub async fn send(&self, update: Update<Name, Spec>) -> Vec<String> {
        self.feed.send(update);
        self.log.take().await
    }

    pub async fn put(&self, key: Name, spec: Spec) -> Vec<String> {
        self.send(Update::put(key, spec)).await
    }

    pub async fn remove(&self, key: Name) -> Vec<String> {
        self.send(Update::remove(key)).await
    }

    /// Returns what happens in this time.
    pub async fn wait(&self, seconds: u64) -> Vec<String> {
        sleep(secs(seconds)).await;
        self.log.take().await
    }

    pub fn worker(&self, key: Name) -> Worker<Name, Spec> {
        self.handle.worker(&key).unwrap()
    }

    pub fn health(&self) -> Vec<String> {
        self.handle.health().iter().map(Component::to_string).collect()
    }

    /// Returns the result and how many seconds it took.
    pub async fn shut_down(self) -> (Result<(), ShutdownError>, f32) {
        let began = Instant::now();
        self.stop.send(()).unwrap();
        let result = self.task.await.unwrap();
        (result, (began.elapsed().as_secs_f32() * 10.0).round() / 10.0)
    }
}

pub const NOTHING: [&str; 0] = [];
