//! Images as a backend describes them.

use std::fmt;

use cri_api::ImageId;
use cri_api::v1::{Image, ImageSpec, Int64Value, Signal};

/// Linux's `LOGIN_NAME_MAX`.
const MAX_USERNAME: usize = 256;

/// An image on this node.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ImageInfo {
    /// The id, by convention the digest of the image's config.
    pub id: ImageId,
    /// Size in bytes. Zero is reported as one, because clients refuse an image with no size.
    pub size: u64,
    /// Its names with tags.
    pub repo_tags: Vec<String>,
    /// Its names with digests.
    pub repo_digests: Vec<String>,
    /// Whether garbage collection should leave it alone.
    pub pinned: bool,
    /// What its config says about running it.
    pub defaults: ImageDefaults,
}

impl ImageInfo {
    /// An image with no names and no defaults.
    pub fn new(id: impl Into<ImageId>, size: u64) -> Self {
        Self {
            id: id.into(),
            size,
            repo_tags: Vec::new(),
            repo_digests: Vec::new(),
            pinned: false,
            defaults: ImageDefaults::new(),
        }
    }

    /// Sets the names with tags.
    #[must_use]
    pub fn with_repo_tags(mut self, tags: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.repo_tags = strings(tags);
        self
    }

    /// Sets the names with digests.
    #[must_use]
    pub fn with_repo_digests(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.repo_digests = strings(names);
        self
    }

    /// Sets whether it is pinned.
    #[must_use]
    pub fn with_pinned(mut self, pinned: bool) -> Self {
        self.pinned = pinned;
        self
    }

    /// Sets the defaults.
    #[must_use]
    pub fn with_defaults(mut self, defaults: ImageDefaults) -> Self {
        self.defaults = defaults;
        self
    }

    pub(crate) fn into_message(self) -> Image {
        let mut image = Image::new()
            .with_id(self.id.as_str())
            .with_spec(ImageSpec::from(self.id.as_str()))
            .with_size(self.size.max(1))
            .with_repo_tags(self.repo_tags)
            .with_repo_digests(self.repo_digests)
            .with_pinned(self.pinned);
        let user = self.defaults.user.split(':').next().unwrap_or_default();
        match user.parse::<i64>() {
            Ok(uid) => image.uid = Some(Int64Value::from(uid)),
            // A few images with megabytes here would make every `ListImages` reply too large.
            Err(_) if user.len() > MAX_USERNAME => {
                image.username = format!("{}...", &user[..user.floor_char_boundary(MAX_USERNAME)]);
            }
            Err(_) => image.username = user.to_owned(),
        }
        image
    }
}

/// The settings of an image that a container's config may override. The kit does the merging: see
/// [`Container::command`](super::Container::command) and its neighbours.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct ImageDefaults {
    /// The program and its leading arguments.
    pub entrypoint: Vec<String>,
    /// The arguments that follow.
    pub cmd: Vec<String>,
    /// Environment entries, each `NAME=value`.
    pub env: Vec<String>,
    /// The working directory, or empty.
    pub working_dir: String,
    /// `user` or `user:group`, by name or number, or empty.
    pub user: String,
    /// The signal that asks it to stop.
    pub stop_signal: Option<Signal>,
}

impl ImageDefaults {
    /// No defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the entrypoint.
    #[must_use]
    pub fn with_entrypoint(mut self, words: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.entrypoint = strings(words);
        self
    }

    /// Sets the default arguments.
    #[must_use]
    pub fn with_cmd(mut self, words: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.cmd = strings(words);
        self
    }

    /// Sets the environment.
    #[must_use]
    pub fn with_env(mut self, entries: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.env = strings(entries);
        self
    }

    /// Sets the working directory.
    #[must_use]
    pub fn with_working_dir(mut self, dir: impl Into<String>) -> Self {
        self.working_dir = dir.into();
        self
    }

    /// Sets the user.
    #[must_use]
    pub fn with_user(mut self, user: impl Into<String>) -> Self {
        self.user = user.into();
        self
    }

    /// Sets the stop signal.
    #[must_use]
    pub fn with_stop_signal(mut self, signal: impl Into<Option<Signal>>) -> Self {
        self.stop_signal = signal.into();
        self
    }
}

impl fmt::Debug for ImageDefaults {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The environment may hold secrets.
        f.debug_struct("ImageDefaults")
            .field("entrypoint", &self.entrypoint)
            .field("cmd", &self.cmd)
            .field("working_dir", &self.working_dir)
            .field("user", &self.user)
            .field("stop_signal", &self.stop_signal)
            .finish_non_exhaustive()
    }
}

fn strings(items: impl IntoIterator<Item = impl Into<String>>) -> Vec<String> {
    items.into_iter().map(Into::into).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_cannot_fill_a_list_with_its_user() {
        let listed = |user: &str| {
            let image = ImageInfo::new("sha256:1", 1);
            image.with_defaults(ImageDefaults::new().with_user(user)).into_message().username
        };
        assert_eq!(listed("web:logs"), "web");
        assert_eq!(listed(&"é".repeat(1 << 20)), "é".repeat(128) + "...");
    }
}
