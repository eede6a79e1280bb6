//! The kubelet's image credential provider plugins: programs that print a registry's credentials.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use cri_api::v1::AuthConfig;
use cri_images::{ImageRef, Keyring};
use k8s_openapi::jiff::SignedDuration;
use serde::Deserialize;
use serde_json::json;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

/// The kubelet also gives a plugin one minute.
const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_OUTPUT_BYTES: u64 = 1 << 20;
/// A plugin's `cacheDuration` is capped, so that adding it to an `Instant` cannot overflow.
const MAX_CACHE_DURATION: Duration = Duration::from_secs(365 * 24 * 3600);

/// One entry of a `CredentialProviderConfig`.
#[non_exhaustive]
pub struct CredentialProvider {
    /// The plugin's executable.
    pub program: PathBuf,
    /// Its arguments.
    pub args: Vec<String>,
    /// Variables that it gets beside the agent's own.
    pub env: Vec<(String, String)>,
    /// The images that it is asked about, as patterns such as `*.dkr.ecr.*.amazonaws.com`.
    pub match_images: Vec<String>,
    /// The `apiVersion` of the request and of the response.
    pub api_version: String,
    /// How long a response is cached if it has no `cacheDuration`.
    pub default_cache_duration: Duration,
    /// By image, by registry, or under the empty key for all. Locked while the plugin runs, so that
    /// a burst of pulls shares one answer.
    cache: Mutex<HashMap<String, (Instant, Keyring)>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Response {
    kind: String,
    api_version: String,
    cache_key_type: CacheKeyType,
    cache_duration: Option<String>,
    auth: Option<BTreeMap<String, Login>>,
}

#[derive(Deserialize)]
enum CacheKeyType {
    Image,
    Registry,
    Global,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Login {
    username: String,
    password: String,
}

impl CredentialProvider {
    /// A plugin that speaks `v1`, and whose responses are cached only if they have a
    /// `cacheDuration`.
    pub fn new(program: impl Into<PathBuf>, match_images: Vec<String>) -> Self {
        Self {
            program: program.into(),
            args: Vec::new(),
            env: Vec::new(),
            match_images,
            api_version: "credentialprovider.kubelet.k8s.io/v1".into(),
            default_cache_duration: Duration::ZERO,
            cache: Mutex::default(),
        }
    }

    pub(super) async fn lookup(&self, image: &ImageRef) -> Result<Vec<AuthConfig>> {
        if !self.match_images.iter().any(|pattern| Keyring::covers(pattern, image)) {
            return Ok(Vec::new());
        }
        let name = image.name();
        let mut cache = self.cache.lock().await;
        cache.retain(|_, (expiry, _)| *expiry > Instant::now());
        if let Some((_, keyring)) =
            [name.as_str(), image.registry(), ""].iter().find_map(|k| cache.get(*k))
        {
            return Ok(keyring.lookup(image));
        }
        let response = timeout(TIMEOUT, self.run(&name)).await.context("it did not answer")??;
        let mut keyring = Keyring::new();
        for (pattern, Login { username, password }) in response.auth.into_iter().flatten() {
            keyring
                .add(&pattern, AuthConfig::new().with_username(username).with_password(password));
        }
        let duration = response.cache_duration.map(|text| text.parse::<SignedDuration>());
        let duration = duration.transpose().context("cacheDuration")?;
        let duration =
            duration.map_or(self.default_cache_duration, |it| it.try_into().unwrap_or_default());
        let key = match response.cache_key_type {
            CacheKeyType::Image => name,
            CacheKeyType::Registry => image.registry().into(),
            CacheKeyType::Global => String::new(),
        };
        let found = keyring.lookup(image);
        cache.insert(key, (Instant::now() + duration.min(MAX_CACHE_DURATION), keyring));
        Ok(found)
    }

    async fn run(&self, image: &str) -> Result<Response> {
        let mut command = Command::new(&self.program);
        command.args(&self.args).envs(self.env.iter().cloned()).kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn()?;
        let kind = "CredentialProviderRequest";
        let request = json!({"kind": kind, "apiVersion": self.api_version, "image": image});
        if let Some(mut stdin) = child.stdin.take() {
            // A plugin that has one answer for every image need not read the request.
            _ = stdin.write_all(format!("{request}\n").as_bytes()).await;
        }
        let (output, complaint) =
            tokio::join!(read(child.stdout.take()), read(child.stderr.take()));
        let status = child.wait().await?;
        let complaint = String::from_utf8_lossy(&complaint);
        let complaint = &complaint[..complaint.floor_char_boundary(1024)];
        ensure!(status.success(), "{status}: {}", complaint.trim());
        // The parser's message can quote a password.
        let response: Response = serde_json::from_slice(&output)
            .map_err(|_| anyhow!("its output is no CredentialProviderResponse"))?;
        ensure!(
            response.kind == "CredentialProviderResponse"
                && response.api_version == self.api_version,
            "its output is no CredentialProviderResponse of {}",
            self.api_version
        );
        Ok(response)
    }
}

async fn read(pipe: Option<impl AsyncRead + Unpin>) -> Vec<u8> {
    let mut bytes = Vec::new();
    if let Some(pipe) = pipe {
        _ = pipe.take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes).await;
    }
    bytes
}

/// Shows the program alone, because its variables may hold credentials.
impl fmt::Debug for CredentialProvider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CredentialProvider").field("program", &self.program).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn provider(script: &str) -> CredentialProvider {
        let mut provider = CredentialProvider::new("sh", vec!["*.example".into()]);
        provider.args = vec!["-c".into(), script.into()];
        provider
    }

    async fn passwords(provider: &CredentialProvider, image: &str) -> Result<Vec<String>> {
        let found = provider.lookup(&image.parse().unwrap()).await?;
        Ok(found.into_iter().map(|auth| auth.password).collect())
    }

    #[tokio::test]
    async fn an_answer_is_kept_under_the_key_that_it_asks_for() {
        // The password is the image that the plugin was asked about.
        let answer = r#"{"kind": "CredentialProviderResponse", "cacheKeyType": "Registry",
            "apiVersion": "credentialprovider.kubelet.k8s.io/v1", "cacheDuration": "1h0m0s",
            "auth": {"*.example": {"username": "u", "password": %s}}}"#;
        let mut provider = provider(r#"printf "$ANSWER" $(grep -o '"[a-z]*.example/[a-z]*"')"#);
        provider.env.push(("ANSWER".into(), answer.into()));
        assert_eq!(passwords(&provider, "a.example/one:1").await.unwrap(), ["a.example/one"]);
        assert_eq!(passwords(&provider, "a.example/two:1").await.unwrap(), ["a.example/one"]);
        assert_eq!(passwords(&provider, "b.example/two:1").await.unwrap(), ["b.example/two"]);
        assert!(passwords(&provider, "busybox").await.unwrap().is_empty());
    }

    #[tokio::test]
    async fn a_failure_is_named_without_the_output() {
        for (script, cause) in [
            ("echo no role >&2; exit 3", "exit status: 3: no role"),
            (
                r#"echo '{"cacheKeyType": "hunter2"}'"#,
                "its output is no CredentialProviderResponse",
            ),
        ] {
            let error = passwords(&provider(script), "a.example/app").await.unwrap_err();
            assert_eq!(format!("{error:#}"), cause);
        }
    }
}
