// Generated from proto/ by `cargo run -p cri-codegen`. Do not edit.

use super::*;

/// An image on the node, under all its names.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Image {
    /// Its id, by custom the digest of its configuration. Never empty.
    pub id: String,
    /// The tagged names that lead to it.
    pub repo_tags: Vec<String>,
    /// The digest references that lead to it.
    pub repo_digests: Vec<String>,
    /// Its size in bytes, above zero.
    pub size: u64,
    /// The user it runs as, if the image gives a number.
    pub uid: Option<Int64Value>,
    /// The user it runs as, if the image gives a name.
    pub username: String,
    /// How to name it in other calls.
    pub spec: Option<ImageSpec>,
    /// Asks garbage collection to leave it alone.
    pub pinned: bool,
    unknown_fields: UnknownFields,
}

impl Image {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            id: <String>::new(),
            repo_tags: Vec::new(),
            repo_digests: Vec::new(),
            size: 0,
            uid: None,
            username: <String>::new(),
            spec: None,
            pinned: false,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`id`](#structfield.id).
    #[must_use]
    pub fn with_id(mut self, value: impl Into<String>) -> Self {
        self.id = value.into();
        self
    }

    /// Sets [`repo_tags`](#structfield.repo_tags).
    #[must_use]
    pub fn with_repo_tags(mut self, value: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.repo_tags = value.into_iter().map(Into::into).collect();
        self
    }

    /// Sets [`repo_digests`](#structfield.repo_digests).
    #[must_use]
    pub fn with_repo_digests(mut self, value: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.repo_digests = value.into_iter().map(Into::into).collect();
        self
    }

    /// Sets [`size`](#structfield.size).
    #[must_use]
    pub fn with_size(mut self, value: u64) -> Self {
        self.size = value;
        self
    }

    /// Sets [`uid`](#structfield.uid).
    #[must_use]
    pub fn with_uid(mut self, value: impl Into<Int64Value>) -> Self {
        self.uid = Some(value.into());
        self
    }

    /// Reads [`uid`](#structfield.uid), or an empty message if it is absent.
    pub fn uid(&self) -> &Int64Value {
        static EMPTY: Int64Value = Int64Value::new();
        self.uid.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`username`](#structfield.username).
    #[must_use]
    pub fn with_username(mut self, value: impl Into<String>) -> Self {
        self.username = value.into();
        self
    }

    /// Sets [`spec`](#structfield.spec).
    #[must_use]
    pub fn with_spec(mut self, value: impl Into<ImageSpec>) -> Self {
        self.spec = Some(value.into());
        self
    }

    /// Reads [`spec`](#structfield.spec), or an empty message if it is absent.
    pub fn spec(&self) -> &ImageSpec {
        static EMPTY: ImageSpec = ImageSpec::new();
        self.spec.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`pinned`](#structfield.pinned).
    #[must_use]
    pub fn with_pinned(mut self, value: bool) -> Self {
        self.pinned = value;
        self
    }
}

message!(Image {
    1 id "id" if_set,
    2 repo_tags "repo_tags" if_set,
    3 repo_digests "repo_digests" if_set,
    4 size "size" if_set,
    5 uid "uid" if_set,
    6 username "username" if_set,
    7 spec "spec" if_set,
    8 pinned "pinned" if_set,
});

/// Selects images. Some runtimes ignore it.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct ImageFilter {
    /// Only the image with this name.
    pub image: Option<ImageSpec>,
    unknown_fields: UnknownFields,
}

impl ImageFilter {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            image: None,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`image`](#structfield.image).
    #[must_use]
    pub fn with_image(mut self, value: impl Into<ImageSpec>) -> Self {
        self.image = Some(value.into());
        self
    }

    /// Reads [`image`](#structfield.image), or an empty message if it is absent.
    pub fn image(&self) -> &ImageSpec {
        static EMPTY: ImageSpec = ImageSpec::new();
        self.image.as_ref().unwrap_or(&EMPTY)
    }
}

message!(ImageFilter {
    1 image "image" if_set,
});

/// Asks for images in one reply.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct ListImagesRequest {
    /// Which ones. Absent means all.
    pub filter: Option<ImageFilter>,
    unknown_fields: UnknownFields,
}

impl ListImagesRequest {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            filter: None,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`filter`](#structfield.filter).
    #[must_use]
    pub fn with_filter(mut self, value: impl Into<ImageFilter>) -> Self {
        self.filter = Some(value.into());
        self
    }

    /// Reads [`filter`](#structfield.filter), or an empty message if it is absent.
    pub fn filter(&self) -> &ImageFilter {
        static EMPTY: ImageFilter = ImageFilter::new();
        self.filter.as_ref().unwrap_or(&EMPTY)
    }
}

message!(ListImagesRequest {
    1 filter "filter" if_set,
});

/// The images that matched.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct ListImagesResponse {
    /// One for each id, in no set order.
    pub images: Vec<Image>,
    unknown_fields: UnknownFields,
}

impl ListImagesResponse {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            images: Vec::new(),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`images`](#structfield.images).
    #[must_use]
    pub fn with_images(mut self, value: impl IntoIterator<Item = impl Into<Image>>) -> Self {
        self.images = value.into_iter().map(Into::into).collect();
        self
    }
}

message!(ListImagesResponse {
    1 images "images" if_set,
});

/// Asks for images in batches.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct StreamImagesRequest {
    /// Which ones. Absent means all.
    pub filter: Option<ImageFilter>,
    unknown_fields: UnknownFields,
}

impl StreamImagesRequest {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            filter: None,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`filter`](#structfield.filter).
    #[must_use]
    pub fn with_filter(mut self, value: impl Into<ImageFilter>) -> Self {
        self.filter = Some(value.into());
        self
    }

    /// Reads [`filter`](#structfield.filter), or an empty message if it is absent.
    pub fn filter(&self) -> &ImageFilter {
        static EMPTY: ImageFilter = ImageFilter::new();
        self.filter.as_ref().unwrap_or(&EMPTY)
    }
}

message!(StreamImagesRequest {
    1 filter "filter" if_set,
});

/// One batch of images.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct StreamImagesResponse {
    /// At least one, and none that another batch holds.
    pub images: Vec<Image>,
    unknown_fields: UnknownFields,
}

impl StreamImagesResponse {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            images: Vec::new(),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`images`](#structfield.images).
    #[must_use]
    pub fn with_images(mut self, value: impl IntoIterator<Item = impl Into<Image>>) -> Self {
        self.images = value.into_iter().map(Into::into).collect();
        self
    }
}

message!(StreamImagesResponse {
    1 images "images" if_set,
});

/// Asks about one image.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct ImageStatusRequest {
    /// Its id, or any tag or digest of it.
    pub image: Option<ImageSpec>,
    /// Fill `info` in the reply too.
    pub verbose: bool,
    unknown_fields: UnknownFields,
}

impl ImageStatusRequest {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            image: None,
            verbose: false,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`image`](#structfield.image).
    #[must_use]
    pub fn with_image(mut self, value: impl Into<ImageSpec>) -> Self {
        self.image = Some(value.into());
        self
    }

    /// Reads [`image`](#structfield.image), or an empty message if it is absent.
    pub fn image(&self) -> &ImageSpec {
        static EMPTY: ImageSpec = ImageSpec::new();
        self.image.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`verbose`](#structfield.verbose).
    #[must_use]
    pub fn with_verbose(mut self, value: bool) -> Self {
        self.verbose = value;
        self
    }
}

message!(ImageStatusRequest {
    1 image "image" if_set,
    2 verbose "verbose" if_set,
});

/// What the node has of one image.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct ImageStatusResponse {
    /// Absent if the image is not on the node, which is no error.
    pub image: Option<Image>,
    /// Debugging data, each value a JSON text. Empty unless `verbose` was set.
    pub info: BTreeMap<String, String>,
    unknown_fields: UnknownFields,
}

impl ImageStatusResponse {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            image: None,
            info: BTreeMap::new(),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`image`](#structfield.image).
    #[must_use]
    pub fn with_image(mut self, value: impl Into<Image>) -> Self {
        self.image = Some(value.into());
        self
    }

    /// Reads [`image`](#structfield.image), or an empty message if it is absent.
    pub fn image(&self) -> &Image {
        static EMPTY: Image = Image::new();
        self.image.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`info`](#structfield.info).
    #[must_use]
    pub fn with_info(mut self, value: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>) -> Self {
        self.info = value.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        self
    }
}

message!(ImageStatusResponse {
    1 image "image" if_set,
    2 info "info" keys,
});

/// Credentials for a registry. One form is enough.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct AuthConfig {
    /// The account, for basic authentication.
    pub username: String,
    /// Its password.
    pub password: String,
    /// `username:password` in base64, in place of the two.
    pub auth: String,
    /// The registry that these credentials are for.
    pub server_address: String,
    /// A refresh token to trade for access tokens.
    pub identity_token: String,
    /// A bearer token to send as it is.
    pub registry_token: String,
    unknown_fields: UnknownFields,
}

impl AuthConfig {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            username: <String>::new(),
            password: <String>::new(),
            auth: <String>::new(),
            server_address: <String>::new(),
            identity_token: <String>::new(),
            registry_token: <String>::new(),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`username`](#structfield.username).
    #[must_use]
    pub fn with_username(mut self, value: impl Into<String>) -> Self {
        self.username = value.into();
        self
    }

    /// Sets [`password`](#structfield.password).
    #[must_use]
    pub fn with_password(mut self, value: impl Into<String>) -> Self {
        self.password = value.into();
        self
    }

    /// Sets [`auth`](#structfield.auth).
    #[must_use]
    pub fn with_auth(mut self, value: impl Into<String>) -> Self {
        self.auth = value.into();
        self
    }

    /// Sets [`server_address`](#structfield.server_address).
    #[must_use]
    pub fn with_server_address(mut self, value: impl Into<String>) -> Self {
        self.server_address = value.into();
        self
    }

    /// Sets [`identity_token`](#structfield.identity_token).
    #[must_use]
    pub fn with_identity_token(mut self, value: impl Into<String>) -> Self {
        self.identity_token = value.into();
        self
    }

    /// Sets [`registry_token`](#structfield.registry_token).
    #[must_use]
    pub fn with_registry_token(mut self, value: impl Into<String>) -> Self {
        self.registry_token = value.into();
        self
    }
}

message!(AuthConfig {
    1 username "username" if_set,
    2 password "password" secret,
    3 auth "auth" secret,
    4 server_address "server_address" if_set,
    5 identity_token "identity_token" secret,
    6 registry_token "registry_token" secret,
});

/// Asks to fetch an image.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct PullImageRequest {
    /// What to fetch. With no tag or digest, `latest` is meant.
    pub image: Option<ImageSpec>,
    /// Absent for an anonymous pull.
    pub auth: Option<AuthConfig>,
    /// The pod on whose behalf it is fetched, if any.
    pub sandbox_config: Option<PodSandboxConfig>,
    unknown_fields: UnknownFields,
}

impl PullImageRequest {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            image: None,
            auth: None,
            sandbox_config: None,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`image`](#structfield.image).
    #[must_use]
    pub fn with_image(mut self, value: impl Into<ImageSpec>) -> Self {
        self.image = Some(value.into());
        self
    }

    /// Reads [`image`](#structfield.image), or an empty message if it is absent.
    pub fn image(&self) -> &ImageSpec {
        static EMPTY: ImageSpec = ImageSpec::new();
        self.image.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`auth`](#structfield.auth).
    #[must_use]
    pub fn with_auth(mut self, value: impl Into<AuthConfig>) -> Self {
        self.auth = Some(value.into());
        self
    }

    /// Reads [`auth`](#structfield.auth), or an empty message if it is absent.
    pub fn auth(&self) -> &AuthConfig {
        static EMPTY: AuthConfig = AuthConfig::new();
        self.auth.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`sandbox_config`](#structfield.sandbox_config).
    #[must_use]
    pub fn with_sandbox_config(mut self, value: impl Into<PodSandboxConfig>) -> Self {
        self.sandbox_config = Some(value.into());
        self
    }

    /// Reads [`sandbox_config`](#structfield.sandbox_config), or an empty message if it is absent.
    pub fn sandbox_config(&self) -> &PodSandboxConfig {
        static EMPTY: PodSandboxConfig = PodSandboxConfig::new();
        self.sandbox_config.as_ref().unwrap_or(&EMPTY)
    }
}

message!(PullImageRequest {
    1 image "image" if_set,
    2 auth "auth" if_set,
    3 sandbox_config "sandbox_config" if_set,
});

/// The image is on the node.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct PullImageResponse {
    /// Its id, the same as `Image.id`.
    pub image_ref: String,
    unknown_fields: UnknownFields,
}

impl PullImageResponse {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            image_ref: <String>::new(),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`image_ref`](#structfield.image_ref).
    #[must_use]
    pub fn with_image_ref(mut self, value: impl Into<String>) -> Self {
        self.image_ref = value.into();
        self
    }
}

message!(PullImageResponse {
    1 image_ref "image_ref" if_set,
});

/// Asks to remove an image.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct RemoveImageRequest {
    /// Any one name of it. All its other names go too.
    pub image: Option<ImageSpec>,
    unknown_fields: UnknownFields,
}

impl RemoveImageRequest {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            image: None,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`image`](#structfield.image).
    #[must_use]
    pub fn with_image(mut self, value: impl Into<ImageSpec>) -> Self {
        self.image = Some(value.into());
        self
    }

    /// Reads [`image`](#structfield.image), or an empty message if it is absent.
    pub fn image(&self) -> &ImageSpec {
        static EMPTY: ImageSpec = ImageSpec::new();
        self.image.as_ref().unwrap_or(&EMPTY)
    }
}

message!(RemoveImageRequest {
    1 image "image" if_set,
});

/// The image is no longer listed. Its disk space may be freed later.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct RemoveImageResponse {
    unknown_fields: UnknownFields,
}

impl RemoveImageResponse {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            unknown_fields: UnknownFields::NONE,
        }
    }
}

message!(RemoveImageResponse {
});

/// Asks how much disk images and containers take.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct ImageFsInfoRequest {
    unknown_fields: UnknownFields,
}

impl ImageFsInfoRequest {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            unknown_fields: UnknownFields::NONE,
        }
    }
}

message!(ImageFsInfoRequest {
});

/// The disk taken by images and containers.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct ImageFsInfoResponse {
    /// Where images lie. At least one; a kubelet reads the first.
    pub image_filesystems: Vec<FilesystemUsage>,
    /// Where containers' writable layers lie, if that is elsewhere.
    pub container_filesystems: Vec<FilesystemUsage>,
    unknown_fields: UnknownFields,
}

impl ImageFsInfoResponse {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            image_filesystems: Vec::new(),
            container_filesystems: Vec::new(),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`image_filesystems`](#structfield.image_filesystems).
    #[must_use]
    pub fn with_image_filesystems(mut self, value: impl IntoIterator<Item = impl Into<FilesystemUsage>>) -> Self {
        self.image_filesystems = value.into_iter().map(Into::into).collect();
        self
    }

    /// Sets [`container_filesystems`](#structfield.container_filesystems).
    #[must_use]
    pub fn with_container_filesystems(mut self, value: impl IntoIterator<Item = impl Into<FilesystemUsage>>) -> Self {
        self.container_filesystems = value.into_iter().map(Into::into).collect();
        self
    }
}

message!(ImageFsInfoResponse {
    1 image_filesystems "image_filesystems" if_set,
    2 container_filesystems "container_filesystems" if_set,
});
