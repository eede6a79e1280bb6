//! Both services as one trait.

use crate::generated::service::{ImageService, RuntimeService};

/// Anything that offers both services, so that one `Arc<dyn Runtime>` can stand for a runtime.
pub trait Runtime: RuntimeService + ImageService {}

impl<T: RuntimeService + ImageService + ?Sized> Runtime for T {}
