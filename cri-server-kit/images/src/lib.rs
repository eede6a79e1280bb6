#![cfg_attr(all(feature = "store", target_os = "linux"), doc = include_str!("../README.md"))]
#![cfg_attr(
    not(all(feature = "store", target_os = "linux")),
    doc = "Image references and registry credentials. The feature `store` adds the rest, on Linux."
)]
#![cfg_attr(docsrs, feature(doc_cfg))]
#![forbid(unsafe_code)]

mod credentials;
mod keyring;
mod reference;

pub use credentials::Credentials;
pub use cri_api;
pub use keyring::Keyring;
pub use reference::ImageRef;

#[cfg(all(feature = "store", target_os = "linux"))]
mod digest;
#[cfg(all(feature = "store", target_os = "linux"))]
mod layer;
#[cfg(all(feature = "store", target_os = "linux"))]
mod manifest;
#[cfg(all(feature = "store", target_os = "linux"))]
mod overlay;
#[cfg(all(feature = "store", target_os = "linux"))]
mod registry;
#[cfg(all(feature = "store", target_os = "linux"))]
mod source;
#[cfg(all(feature = "store", target_os = "linux"))]
mod store;
#[cfg(all(test, feature = "store", target_os = "linux"))]
mod tests;
#[cfg(all(feature = "store", target_os = "linux"))]
mod util;

#[cfg(all(feature = "store", target_os = "linux"))]
pub use {
    manifest::ImageConfig,
    overlay::Overlay,
    registry::RegistryOptions,
    store::{Image, ImageStore, LayerProgress, LayerState, LeasedImage, Progress, Pull, RootFs},
};
