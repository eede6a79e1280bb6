//! The gRPC health check.

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use http::header::USER_AGENT;
use http::{HeaderValue, Request};
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use super::connection;
use super::http::PROBE_AGENT;
use super::url::authority;

const MAX_REPLY_BYTES: usize = 10 << 10;
/// grpc-go's `BaseDelay`.
const REDIAL: Duration = Duration::from_secs(1);

/// Calls `grpc.health.v1.Health/Check` and requires the answer `SERVING`.
pub(super) async fn check(host: &str, port: u16, service: &str, deadline: Instant) -> Result<()> {
    let stream = TokioIo::new(dial(host, port, deadline).await?);
    let (mut sender, connection) = http2::handshake(TokioExecutor::new(), stream).await?;
    tokio::spawn(connection);
    let channel = tower::service_fn(move |mut request: Request<_>| {
        request.headers_mut().insert(USER_AGENT, HeaderValue::from_static(PROBE_AGENT));
        sender.send_request(request)
    });
    let origin = format!("http://{}", authority(host, port)).parse()?;
    let mut client =
        HealthClient::with_origin(channel, origin).max_decoding_message_size(MAX_REPLY_BYTES);
    let reply = client.check(HealthCheckRequest { service: service.into() }).await;
    let reply = reply.map_err(|status| {
        anyhow!("the health check failed with gRPC status {:?}", status.code())
    })?;
    ensure!(reply.get_ref().status() == ServingStatus::Serving, "the service is not serving");
    Ok(())
}

/// Unlike its other probes, the kubelet's gRPC probe keeps dialling until its time is up.
async fn dial(host: &str, port: u16, deadline: Instant) -> Result<TcpStream> {
    loop {
        match connection::tcp(host, port).await {
            Err(_) if Instant::now() + REDIAL < deadline => sleep(REDIAL).await,
            outcome => return outcome,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use bytes::Bytes;
    use http::{HeaderMap, Response};
    use http_body_util::{BodyExt, Full};
    use hyper::body::Incoming;
    use hyper::server::conn as server;
    use hyper::service::service_fn;

    use super::connection::serve;
    use super::*;

    #[tokio::test]
    async fn grpc_needs_serving() {
        async fn health(
            request: Request<Incoming>,
        ) -> Result<Response<impl hyper::body::Body<Data = Bytes, Error = Infallible>>> {
            let asked = request.collect().await?.to_bytes();
            let status = if asked == b"\0\0\0\0\x04\x0a\x02up"[..] { 1 } else { 2 };
            let trailers = HeaderMap::from_iter([("grpc-status".parse()?, 0.into())]);
            let reply = Full::new(Bytes::from(vec![0, 0, 0, 0, 2, 8, status]));
            Ok(Response::new(reply.with_trailers(std::future::ready(Some(Ok(trailers))))))
        }
        let builder = server::http2::Builder::new(TokioExecutor::new());
        let port =
            serve(move |tcp| builder.serve_connection(TokioIo::new(tcp), service_fn(health)));
        let port = port.await;
        check("127.0.0.1", port, "up", Instant::now()).await.unwrap();
        let error = check("127.0.0.1", port, "down", Instant::now()).await.unwrap_err();
        assert_eq!(error.to_string(), "the service is not serving");
    }
}
