//! Calls that meet an image's removal halfway.

use std::pin::{Pin, pin};
use std::sync::Mutex;
use std::time::Duration;

use cri_api::v1::*;
use cri_api::{Context, Error, ImageId, ImageService, Result, async_trait};
use cri_server_kit::backend::{Container, ImageInfo, Spawned};
use cri_server_kit::{Backend, Shim};
use futures::future::join_all;
use tokio::sync::Semaphore;

#[derive(Clone, Copy, PartialEq)]
enum App {
    Whole,
    /// It has lost its tag, and can be neither removed nor listed.
    Untagged,
    Gone,
}

/// Removes in two steps, as Docker does, and waits at `gate` between them.
struct Store {
    app: Mutex<App>,
    gate: Semaphore,
}

impl Store {
    fn app(&self) -> App {
        *self.app.lock().unwrap()
    }

    fn set(&self, app: App) {
        *self.app.lock().unwrap() = app;
    }
}

#[async_trait]
impl Backend for Store {
    fn info(&self) -> cri_server_kit::backend::RuntimeInfo {
        cri_server_kit::backend::RuntimeInfo::new("store", "1.0.0")
    }

    async fn pull_image(&self, request: &PullImageRequest) -> Result<ImageId> {
        match (&*request.image().image, self.app()) {
            ("other", _) => return Ok("other".into()),
            ("broken", App::Untagged) => return Err(Error::internal("a layer is missing")),
            (_, App::Gone) => self.set(App::Whole),
            _ => {}
        }
        Ok("id".into())
    }

    async fn find_image(&self, name: &str) -> Result<Option<ImageInfo>> {
        Ok(match (name, self.app()) {
            ("other", _) => Some(ImageInfo::new("other", 1)),
            (_, App::Whole) => Some(ImageInfo::new("id", 1).with_repo_tags(["app"])),
            ("id", App::Untagged) => Some(ImageInfo::new("id", 1)),
            _ => None,
        })
    }

    async fn list_images(&self) -> Result<Vec<ImageInfo>> {
        if self.app() == App::Untagged {
            return Err(Error::internal("a layer is missing"));
        }
        Ok(self.find_image("id").await?.into_iter().collect())
    }

    async fn remove_image(&self, image: &ImageInfo) -> Result<()> {
        if image.id.as_str() != "id" || self.app() != App::Whole {
            return Err(Error::not_found("no such tag"));
        }
        self.set(App::Untagged);
        let _ = self.gate.acquire().await;
        self.set(App::Gone);
        Ok(())
    }

    async fn start_container(&self, _: &Container) -> Result<Spawned> {
        Err(Error::unimplemented("it has only images"))
    }
}

struct Node(Shim<Store>, #[expect(dead_code, reason = "the root directory")] tempfile::TempDir);

impl Node {
    async fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let store = Store { app: Mutex::new(App::Whole), gate: Semaphore::new(0) };
        Self(Shim::open(store, dir.path()).await.unwrap(), dir)
    }

    async fn remove(&self, name: &str) -> Result<()> {
        let request = RemoveImageRequest::new().with_image(name);
        self.0.remove_image(&Context::new(), request).await.map(drop)
    }

    async fn has(&self, name: &str) -> bool {
        let request = ImageStatusRequest::new().with_image(name);
        self.0.image_status(&Context::new(), request).await.unwrap().image.is_some()
    }

    async fn pull(&self, name: &str) {
        self.0.pull_image(&Context::new(), PullImageRequest::new().with_image(name)).await.unwrap();
    }

    /// Starts `call` in the middle of a removal, and checks that it ends only after that.
    async fn during_removal<T>(&self, call: impl Future<Output = T>) -> T {
        let (mut removal, mut call) = (pin!(self.remove("app")), pin!(call));
        assert!(waits(removal.as_mut()).await && waits(call.as_mut()).await);
        assert!(self.has("other").await, "other images are not held up");
        self.pull("other").await;
        self.0.backend().gate.close();
        removal.await.unwrap();
        call.await
    }
}

/// The clock is paused, so time passes only once nothing else can happen.
async fn waits(call: Pin<&mut impl Future>) -> bool {
    tokio::time::timeout(Duration::from_secs(1), call).await.is_err()
}

#[tokio::test(start_paused = true)]
async fn no_removal_returns_before_the_image_is_gone() {
    let node = &Node::new().await;
    let removals = ["id", "app", "id", "app"].map(|name| async move {
        node.remove(name).await.unwrap();
        node.0.backend().app() == App::Gone
    });
    assert_eq!(node.during_removal(join_all(removals)).await, [true; 4]);
}

#[tokio::test(start_paused = true)]
async fn neither_a_status_nor_a_list_shows_half_a_removal() {
    let node = Node::new().await;
    assert!(!node.during_removal(node.has("id")).await);
    let (node, cx) = (Node::new().await, Context::new());
    let listed = node.during_removal(node.0.list_images(&cx, ListImagesRequest::new())).await;
    assert_eq!(listed.unwrap().images, []);
}

#[tokio::test(start_paused = true)]
async fn a_pull_that_meets_a_removal_still_leaves_its_image() {
    for name in ["app", "broken"] {
        let node = Node::new().await;
        node.during_removal(node.pull(name)).await;
        assert!(node.has("app").await);
    }
}

#[tokio::test]
async fn a_removal_that_leaves_the_image_fails_whatever_its_code() {
    let error = Node::new().await.remove("other").await.unwrap_err();
    assert!(error.message().contains("no such tag"), "{error}");
}
