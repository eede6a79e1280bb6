//! Reaching a runtime that is not on a Unix socket. Only this module names tonic's types.

use std::io;

pub use cri_api::grpc::tonic;
use cri_api::{Error, ErrorKind};
use tokio::io::{AsyncRead, AsyncWrite};
use tonic::body::Body;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Service, ServiceExt};

use crate::builder::{Builder, Target};
use crate::socket::{Route, from_transport};

impl Builder {
    /// Speaks gRPC over whatever `connect` opens: TCP, TLS, vsock or a serial port.
    ///
    /// It runs for the first call, and again whenever the connection is found dead. Calls share one
    /// attempt, so give it a timeout if it can hang.
    pub fn from_connector<F, Io>(connect: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = io::Result<Io>> + Send + 'static,
        Io: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let connect_error =
            |error| Error::caused_by(ErrorKind::Unavailable, "cannot connect", error);
        Self::new(Target::Route(Route::connector(connect, connect_error)))
    }

    /// Sends calls through a `tonic::transport::Channel`, with any interceptors or layers around it.
    pub fn from_channel<S, B>(channel: S) -> Self
    where
        S: Service<http::Request<Body>, Response = http::Response<B>>,
        S: Clone + Send + Sync + 'static,
        S::Error: Into<BoxError>,
        S::Future: Send + 'static,
        B: hyper::body::Body<Data = bytes::Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let channel = channel.map_response(|response| response.map(Body::new));
        let channel = BoxCloneSyncService::new(channel.map_err(from_transport));
        Self::new(Target::Route(Route::Channel(channel)))
    }
}
