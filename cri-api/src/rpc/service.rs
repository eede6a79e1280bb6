//! The two gRPC services.

/// One of the gRPC services of CRI.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Service {
    /// [`RuntimeService`](crate::RuntimeService).
    Runtime,
    /// [`ImageService`](crate::ImageService).
    Image,
}

impl Service {
    /// The full gRPC name, such as `runtime.v1.RuntimeService`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Runtime => "runtime.v1.RuntimeService",
            Self::Image => "runtime.v1.ImageService",
        }
    }

    /// The service with this full gRPC name.
    pub fn from_name(name: &str) -> Option<Self> {
        [Self::Runtime, Self::Image].into_iter().find(|service| service.name() == name)
    }
}
