// Generated from proto/ by `cargo run -p cri-codegen`. Do not edit.

use super::*;

/// The namespaces of a Windows sandbox.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct WindowsNamespaceOption {
    /// `POD` or `NODE`.
    pub network: NamespaceMode,
    unknown_fields: UnknownFields,
}

impl WindowsNamespaceOption {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            network: NamespaceMode::from_number(0),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`network`](#structfield.network).
    #[must_use]
    pub fn with_network(mut self, value: NamespaceMode) -> Self {
        self.network = value;
        self
    }
}

message!(WindowsNamespaceOption {
    1 network "network" always,
});

/// The identity of a Windows sandbox.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct WindowsSandboxSecurityContext {
    /// The account to run as, which must exist in the image.
    pub run_as_username: String,
    /// A gMSA credential spec, as JSON text.
    pub credential_spec: String,
    /// The pod's containers run directly on the host.
    pub host_process: bool,
    /// The namespaces to use.
    pub namespace_options: Option<WindowsNamespaceOption>,
    unknown_fields: UnknownFields,
}

impl WindowsSandboxSecurityContext {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            run_as_username: <String>::new(),
            credential_spec: <String>::new(),
            host_process: false,
            namespace_options: None,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`run_as_username`](#structfield.run_as_username).
    #[must_use]
    pub fn with_run_as_username(mut self, value: impl Into<String>) -> Self {
        self.run_as_username = value.into();
        self
    }

    /// Sets [`credential_spec`](#structfield.credential_spec).
    #[must_use]
    pub fn with_credential_spec(mut self, value: impl Into<String>) -> Self {
        self.credential_spec = value.into();
        self
    }

    /// Sets [`host_process`](#structfield.host_process).
    #[must_use]
    pub fn with_host_process(mut self, value: bool) -> Self {
        self.host_process = value;
        self
    }

    /// Sets [`namespace_options`](#structfield.namespace_options).
    #[must_use]
    pub fn with_namespace_options(mut self, value: impl Into<WindowsNamespaceOption>) -> Self {
        self.namespace_options = Some(value.into());
        self
    }

    /// Reads [`namespace_options`](#structfield.namespace_options), or an empty message if it is absent.
    pub fn namespace_options(&self) -> &WindowsNamespaceOption {
        static EMPTY: WindowsNamespaceOption = WindowsNamespaceOption::new();
        self.namespace_options.as_ref().unwrap_or(&EMPTY)
    }
}

message!(WindowsSandboxSecurityContext {
    1 run_as_username "run_as_username" if_set,
    2 credential_spec "credential_spec" secret,
    3 host_process "host_process" if_set,
    4 namespace_options "namespace_options" if_set,
});

/// The Windows part of a sandbox's configuration.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct WindowsPodSandboxConfig {
    /// Its identity.
    pub security_context: Option<WindowsSandboxSecurityContext>,
    unknown_fields: UnknownFields,
}

impl WindowsPodSandboxConfig {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            security_context: None,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`security_context`](#structfield.security_context).
    #[must_use]
    pub fn with_security_context(mut self, value: impl Into<WindowsSandboxSecurityContext>) -> Self {
        self.security_context = Some(value.into());
        self
    }

    /// Reads [`security_context`](#structfield.security_context), or an empty message if it is absent.
    pub fn security_context(&self) -> &WindowsSandboxSecurityContext {
        static EMPTY: WindowsSandboxSecurityContext = WindowsSandboxSecurityContext::new();
        self.security_context.as_ref().unwrap_or(&EMPTY)
    }
}

message!(WindowsPodSandboxConfig {
    1 security_context "security_context" if_set,
});

/// The identity of a Windows container.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct WindowsContainerSecurityContext {
    /// The account to run as, which must exist in the image.
    pub run_as_username: String,
    /// A gMSA credential spec, as JSON text.
    pub credential_spec: String,
    /// Run directly on the host.
    pub host_process: bool,
    unknown_fields: UnknownFields,
}

impl WindowsContainerSecurityContext {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            run_as_username: <String>::new(),
            credential_spec: <String>::new(),
            host_process: false,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`run_as_username`](#structfield.run_as_username).
    #[must_use]
    pub fn with_run_as_username(mut self, value: impl Into<String>) -> Self {
        self.run_as_username = value.into();
        self
    }

    /// Sets [`credential_spec`](#structfield.credential_spec).
    #[must_use]
    pub fn with_credential_spec(mut self, value: impl Into<String>) -> Self {
        self.credential_spec = value.into();
        self
    }

    /// Sets [`host_process`](#structfield.host_process).
    #[must_use]
    pub fn with_host_process(mut self, value: bool) -> Self {
        self.host_process = value;
        self
    }
}

message!(WindowsContainerSecurityContext {
    1 run_as_username "run_as_username" if_set,
    2 credential_spec "credential_spec" secret,
    3 host_process "host_process" if_set,
});

/// The Windows part of a container's configuration.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct WindowsContainerConfig {
    /// Its limits.
    pub resources: Option<WindowsContainerResources>,
    /// Its identity.
    pub security_context: Option<WindowsContainerSecurityContext>,
    unknown_fields: UnknownFields,
}

impl WindowsContainerConfig {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            resources: None,
            security_context: None,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`resources`](#structfield.resources).
    #[must_use]
    pub fn with_resources(mut self, value: impl Into<WindowsContainerResources>) -> Self {
        self.resources = Some(value.into());
        self
    }

    /// Reads [`resources`](#structfield.resources), or an empty message if it is absent.
    pub fn resources(&self) -> &WindowsContainerResources {
        static EMPTY: WindowsContainerResources = WindowsContainerResources::new();
        self.resources.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`security_context`](#structfield.security_context).
    #[must_use]
    pub fn with_security_context(mut self, value: impl Into<WindowsContainerSecurityContext>) -> Self {
        self.security_context = Some(value.into());
        self
    }

    /// Reads [`security_context`](#structfield.security_context), or an empty message if it is absent.
    pub fn security_context(&self) -> &WindowsContainerSecurityContext {
        static EMPTY: WindowsContainerSecurityContext = WindowsContainerSecurityContext::new();
        self.security_context.as_ref().unwrap_or(&EMPTY)
    }
}

message!(WindowsContainerConfig {
    1 resources "resources" if_set,
    2 security_context "security_context" if_set,
});
