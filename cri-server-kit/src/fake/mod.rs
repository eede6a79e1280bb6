//! An in-memory runtime for tests.
//!
//! [`FakeRuntime`] is a [`Shim`](crate::Shim) over a backend that runs nothing, so it obeys the
//! same contract as a real runtime. Tests decide when containers exit, and make calls fail, lag or
//! hang.
//!
//! ```
//! use cri_api::rpc::Rpc;
//! use cri_api::v1::ContainerStatusRequest;
//! use cri_api::{Context, Error, RuntimeService};
//! use cri_server_kit::fake::{FakeRuntime, Fault};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> cri_api::Result<()> {
//! let fake = FakeRuntime::new();
//! let pod = fake.add_pod("web").await;
//! let app = fake.add_container(&pod, "app").await;
//! fake.exit(&app, 3).await;
//! fake.inject(Fault::error(Rpc::ContainerStatus, Error::unavailable("busy")).times(1));
//!
//! let (cx, request) = (Context::new(), ContainerStatusRequest::new().with_container_id(&app));
//! assert!(fake.container_status(&cx, request.clone()).await.is_err());
//! assert_eq!(fake.container_status(&cx, request).await?.status().exit_code, 3);
//! assert_eq!(fake.count(Rpc::ContainerStatus), 2);
//! # Ok(())
//! # }
//! ```

mod backend;
mod fault;
mod runtime;
mod service;
mod socket;

pub use self::backend::ExecOutput;
pub use self::fault::{Fault, FaultHandle};
pub use self::runtime::FakeRuntime;
pub use self::socket::FakeServer;
