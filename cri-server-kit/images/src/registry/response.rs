//! Reading what a registry or its token service answers.

use cri_api::{Error, ErrorKind};
use reqwest::header::LOCATION;
use reqwest::{Response, Url};
use serde::Deserialize;

use super::retry::{Failure, redacted};

const MAX_ERROR_SIZE: u64 = 16 << 10;
pub const MAX_REDIRECTS: usize = 10;

pub async fn read_body(mut response: Response, max_size: u64) -> Result<Vec<u8>, Failure> {
    let mut content = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(Failure::of_transport)? {
        content.extend_from_slice(&chunk);
        if content.len() as u64 > max_size {
            return Err(too_large(response.url(), max_size).into());
        }
    }
    Ok(content)
}

pub fn too_large(url: &Url, limit: u64) -> Error {
    Error::new(ErrorKind::DataLoss, format!("{} is over {limit} bytes", redacted(url)))
}

pub fn redirection(response: &Response) -> Option<Url> {
    let location =
        response.headers().get(LOCATION).filter(|_| response.status().is_redirection())?;
    response.url().join(str::from_utf8(location.as_bytes()).ok()?).ok()
}

pub fn bad_redirect(asked: &Url, how: &str) -> Failure {
    Error::new(ErrorKind::Unknown, format!("{} redirects {how}", redacted(asked))).into()
}

pub async fn check_status(response: Response, asked: &Url) -> Result<Response, Failure> {
    #[derive(Deserialize)]
    struct Errors {
        errors: Vec<Detail>,
    }
    #[derive(Deserialize)]
    struct Detail {
        message: String,
    }
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    let headers = response.headers().clone();
    let body = read_body(response, MAX_ERROR_SIZE).await.unwrap_or_default();
    let errors = cri_json::from_slice::<Errors>(&body).map(|body| body.errors).unwrap_or_default();
    let detail = errors.first().map(|detail| format!(": {:?}", detail.message));
    let message = format!("{} answered {status}{}", redacted(asked), detail.unwrap_or_default());
    Err(Failure::of_status(status, &headers, message))
}
