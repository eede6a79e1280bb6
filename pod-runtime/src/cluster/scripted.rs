//! A stand-in for the API server in unit tests.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use futures::{StreamExt, stream};
use http_body_util::StreamBody;
use hyper::body::Frame;
use kube::Client;

use crate::util::lock;

/// A client whose requests get these replies in turn, and the list of the URLs requested. An empty
/// reply, and any after the last, stays open like a quiet watch.
pub(super) fn scripted(replies: &[&'static str]) -> (Client, Arc<Mutex<Vec<String>>>) {
    let asked = Arc::<Mutex<Vec<String>>>::default();
    let log = asked.clone();
    let mut replies = Vec::from(replies).into_iter();
    let server = tower::service_fn(move |request: http::Request<kube::client::Body>| {
        lock(&log).push(request.uri().to_string());
        let body = match replies.next().filter(|text| !text.is_empty()) {
            Some(text) => stream::iter([Bytes::from(format!("{text}\n"))]).boxed(),
            None => stream::pending().boxed(),
        };
        let frames = body.map(|bytes| Ok::<_, Infallible>(Frame::data(bytes)));
        async { http::Response::builder().body(StreamBody::new(frames)) }
    });
    (Client::new(server, "default"), asked)
}
