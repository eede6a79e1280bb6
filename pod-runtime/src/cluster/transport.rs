//! The connections to the API server.
//!
//! kube's own client speaks HTTP/1, where each watch takes a connection and a dead one goes
//! unnoticed. It also refuses an X.509 v1 certificate. So this is kube's middleware over HTTP/2
//! with pings.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use http::header::{HeaderValue, USER_AGENT};
use http::{Request, Uri};
use http_body_util::BodyExt;
use hyper_rustls::{
    DefaultServerNameResolver, FixedServerNameResolver, HttpsConnector, ResolveServerName,
};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use kube::client::{Body, ConfigExt};
use kube::{Client, Config};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio::net::TcpStream;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceBuilder, ServiceExt};

use super::api::TIMEOUT;
use crate::util::lock;

/// client-go's HTTP/2 health check. A silent connection is pinged after the first, and closed if
/// the ping is not answered within the second.
const PING_AFTER: Duration = Duration::from_secs(30);
const PING_TIMEOUT: Duration = Duration::from_secs(15);
/// An API server allows 100 streams on a connection by default, and each watch holds one. hyper
/// queues requests beyond that, which could block a lease renewal. So above this number, another
/// connection is opened.
const MAX_STREAMS: usize = 64;

type Tcp = BoxCloneSyncService<Uri, TokioIo<TcpStream>, BoxError>;
type Http = hyper_util::client::legacy::Client<HttpsConnector<Tcp>, Body>;

/// Makes no call, but blocks if the kubeconfig names a program that gives credentials.
pub(super) fn connect(
    mut config: Config,
    identity: Option<Arc<CertifiedKey>>,
    proxy_url: Option<&str>,
    user_agent: &str,
) -> Result<Client> {
    let mut tls = config.rustls_client_config()?;
    tls.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    if let Some(identity) = identity {
        tls.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(identity));
    }
    let names: Arc<dyn ResolveServerName + Send + Sync> = match config.tls_server_name.clone() {
        Some(name) => Arc::new(FixedServerNameResolver::new(name.try_into()?)),
        None => Arc::new(DefaultServerNameResolver::default()),
    };
    let connector = HttpsConnector::new(tcp(&config.cluster_url, proxy_url), tls, false, names);
    let pool = Arc::new(Pool { connector, connections: Mutex::default() });
    let send = tower::service_fn(move |request: Request<Body>| {
        let http = pool.pick();
        async move {
            let response = http.request(request).await?;
            // The response body keeps a clone of the `Arc`, so that its strong count is the number
            // of open streams.
            let hold = move |frame| {
                let _ = &http;
                frame
            };
            Ok::<_, BoxError>(response.map(|body| body.map_frame(hold)))
        }
    });
    config.headers.push((USER_AGENT, HeaderValue::try_from(user_agent)?));
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .service(send);
    Ok(Client::new(service, "default"))
}

/// Goes through the kubeconfig's proxy, or else the one that `HTTPS_PROXY` and `NO_PROXY` choose.
fn tcp(server: &Uri, proxy_url: Option<&str>) -> Tcp {
    let mut direct = HttpConnector::new();
    direct.enforce_http(false);
    direct.set_nodelay(true);
    direct.set_connect_timeout(Some(TIMEOUT));
    // TCP keepalive covers a load balancer that speaks only HTTP/1, which has no pings.
    direct.set_keepalive(Some(PING_AFTER));
    direct.set_keepalive_interval(Some(PING_TIMEOUT / 3));
    direct.set_keepalive_retries(Some(3));
    let is_local = matches!(server.host(), Some("localhost" | "127.0.0.1" | "[::1]"));
    let proxy = match proxy_url {
        Some(url) => Matcher::builder().all(url).build().intercept(server),
        None => Matcher::from_env().intercept(server).filter(|_| !is_local),
    };
    let Some(proxy) = proxy else { return Tcp::new(direct.map_err(BoxError::from)) };
    let mut tunnel = Tunnel::new(proxy.uri().clone(), direct);
    if let Some(login) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(login.clone());
    }
    Tcp::new(tunnel.map_err(BoxError::from))
}

struct Pool {
    connector: HttpsConnector<Tcp>,
    /// Each client has one HTTP/2 connection, and closes it when it has been idle for a while.
    connections: Mutex<Vec<Arc<Http>>>,
}

impl Pool {
    fn pick(&self) -> Arc<Http> {
        let mut connections = lock(&self.connections);
        if let Some(http) = connections.iter().find(|http| Arc::strong_count(http) <= MAX_STREAMS) {
            return http.clone();
        }
        let mut builder = hyper_util::client::legacy::Client::builder(TokioExecutor::new());
        builder
            .timer(TokioTimer::new())
            .pool_timer(TokioTimer::new())
            .http2_keep_alive_interval(PING_AFTER)
            .http2_keep_alive_timeout(PING_TIMEOUT)
            .http2_keep_alive_while_idle(true);
        let http = Arc::new(builder.build(self.connector.clone()));
        connections.push(http.clone());
        http
    }
}
