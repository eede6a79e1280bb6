// Generated from proto/ by `cargo run -p cri-codegen`. Do not edit.

use super::*;

/// Asks to run a command to its end, with no input.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct ExecSyncRequest {
    /// The running container whose environment, user and directory the command takes.
    pub container_id: String,
    /// The program and its arguments. No shell is involved.
    pub cmd: Vec<String>,
    /// Seconds until the command is killed and the call fails with `DeadlineExceeded`. Zero means
    /// never.
    pub timeout: i64,
    unknown_fields: UnknownFields,
}

impl ExecSyncRequest {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            container_id: <String>::new(),
            cmd: Vec::new(),
            timeout: 0,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`container_id`](#structfield.container_id).
    #[must_use]
    pub fn with_container_id(mut self, value: impl Into<String>) -> Self {
        self.container_id = value.into();
        self
    }

    /// Sets [`cmd`](#structfield.cmd).
    #[must_use]
    pub fn with_cmd(mut self, value: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.cmd = value.into_iter().map(Into::into).collect();
        self
    }

    /// Sets [`timeout`](#structfield.timeout).
    #[must_use]
    pub fn with_timeout(mut self, value: i64) -> Self {
        self.timeout = value;
        self
    }
}

message!(ExecSyncRequest {
    1 container_id "container_id" if_set,
    2 cmd "cmd" if_set,
    3 timeout "timeout" if_set,
});

/// How a command ended. A non-zero code does not fail the call.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct ExecSyncResponse {
    /// What it wrote to standard output. Anything beyond 16 MiB is dropped.
    pub stdout: Vec<u8>,
    /// What it wrote to standard error, under the same cap.
    pub stderr: Vec<u8>,
    /// Its exit code.
    pub exit_code: i32,
    unknown_fields: UnknownFields,
}

impl ExecSyncResponse {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            stdout: <Vec<u8>>::new(),
            stderr: <Vec<u8>>::new(),
            exit_code: 0,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`stdout`](#structfield.stdout).
    #[must_use]
    pub fn with_stdout(mut self, value: impl Into<Vec<u8>>) -> Self {
        self.stdout = value.into();
        self
    }

    /// Sets [`stderr`](#structfield.stderr).
    #[must_use]
    pub fn with_stderr(mut self, value: impl Into<Vec<u8>>) -> Self {
        self.stderr = value.into();
        self
    }

    /// Sets [`exit_code`](#structfield.exit_code).
    #[must_use]
    pub fn with_exit_code(mut self, value: i32) -> Self {
        self.exit_code = value;
        self
    }
}

message!(ExecSyncResponse {
    1 stdout "stdout" secret,
    2 stderr "stderr" secret,
    3 exit_code "exit_code" if_set,
});

/// Asks for a URL that runs a command. At least one of the three streams must be wanted.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct ExecRequest {
    /// The running container.
    pub container_id: String,
    /// The program and its arguments. No shell is involved.
    pub cmd: Vec<String>,
    /// Run it on a terminal. `stderr` must then be false.
    pub tty: bool,
    /// The client will send input.
    pub stdin: bool,
    /// The client wants standard output.
    pub stdout: bool,
    /// The client wants standard error.
    pub stderr: bool,
    unknown_fields: UnknownFields,
}

impl ExecRequest {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            container_id: <String>::new(),
            cmd: Vec::new(),
            tty: false,
            stdin: false,
            stdout: false,
            stderr: false,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`container_id`](#structfield.container_id).
    #[must_use]
    pub fn with_container_id(mut self, value: impl Into<String>) -> Self {
        self.container_id = value.into();
        self
    }

    /// Sets [`cmd`](#structfield.cmd).
    #[must_use]
    pub fn with_cmd(mut self, value: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.cmd = value.into_iter().map(Into::into).collect();
        self
    }

    /// Sets [`tty`](#structfield.tty).
    #[must_use]
    pub fn with_tty(mut self, value: bool) -> Self {
        self.tty = value;
        self
    }

    /// Sets [`stdin`](#structfield.stdin).
    #[must_use]
    pub fn with_stdin(mut self, value: bool) -> Self {
        self.stdin = value;
        self
    }

    /// Sets [`stdout`](#structfield.stdout).
    #[must_use]
    pub fn with_stdout(mut self, value: bool) -> Self {
        self.stdout = value;
        self
    }

    /// Sets [`stderr`](#structfield.stderr).
    #[must_use]
    pub fn with_stderr(mut self, value: bool) -> Self {
        self.stderr = value;
        self
    }
}

message!(ExecRequest {
    1 container_id "container_id" if_set,
    2 cmd "cmd" if_set,
    3 tty "tty" if_set,
    4 stdin "stdin" if_set,
    5 stdout "stdout" if_set,
    6 stderr "stderr" if_set,
});

/// Where to connect. The command starts only then.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct ExecResponse {
    /// An absolute URL that works once and for a short time. Whoever holds it gets in, so treat it as
    /// a secret.
    pub url: String,
    unknown_fields: UnknownFields,
}

impl ExecResponse {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            url: <String>::new(),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`url`](#structfield.url).
    #[must_use]
    pub fn with_url(mut self, value: impl Into<String>) -> Self {
        self.url = value.into();
        self
    }
}

message!(ExecResponse {
    1 url "url" secret,
});

/// Asks for a URL that joins a container's first process. At least one of the three streams must be
/// wanted.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct AttachRequest {
    /// The running container.
    pub container_id: String,
    /// The client will send input.
    pub stdin: bool,
    /// Must agree with the container's `tty`. `stderr` must then be false.
    pub tty: bool,
    /// The client wants standard output.
    pub stdout: bool,
    /// The client wants standard error.
    pub stderr: bool,
    unknown_fields: UnknownFields,
}

impl AttachRequest {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            container_id: <String>::new(),
            stdin: false,
            tty: false,
            stdout: false,
            stderr: false,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`container_id`](#structfield.container_id).
    #[must_use]
    pub fn with_container_id(mut self, value: impl Into<String>) -> Self {
        self.container_id = value.into();
        self
    }

    /// Sets [`stdin`](#structfield.stdin).
    #[must_use]
    pub fn with_stdin(mut self, value: bool) -> Self {
        self.stdin = value;
        self
    }

    /// Sets [`tty`](#structfield.tty).
    #[must_use]
    pub fn with_tty(mut self, value: bool) -> Self {
        self.tty = value;
        self
    }

    /// Sets [`stdout`](#structfield.stdout).
    #[must_use]
    pub fn with_stdout(mut self, value: bool) -> Self {
        self.stdout = value;
        self
    }

    /// Sets [`stderr`](#structfield.stderr).
    #[must_use]
    pub fn with_stderr(mut self, value: bool) -> Self {
        self.stderr = value;
        self
    }
}

message!(AttachRequest {
    1 container_id "container_id" if_set,
    2 stdin "stdin" if_set,
    3 tty "tty" if_set,
    4 stdout "stdout" if_set,
    5 stderr "stderr" if_set,
});

/// Where to connect.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct AttachResponse {
    /// An absolute URL that works once and for a short time. Whoever holds it gets in, so treat it as
    /// a secret.
    pub url: String,
    unknown_fields: UnknownFields,
}

impl AttachResponse {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            url: <String>::new(),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`url`](#structfield.url).
    #[must_use]
    pub fn with_url(mut self, value: impl Into<String>) -> Self {
        self.url = value.into();
        self
    }
}

message!(AttachResponse {
    1 url "url" secret,
});

/// Asks for a URL that reaches TCP ports on a sandbox's loopback.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct PortForwardRequest {
    /// The ready sandbox.
    pub pod_sandbox_id: String,
    /// The ports for the WebSocket channel protocol. SPDY clients name ports later and leave this
    /// empty.
    pub port: Vec<i32>,
    unknown_fields: UnknownFields,
}

impl PortForwardRequest {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            pod_sandbox_id: <String>::new(),
            port: Vec::new(),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`pod_sandbox_id`](#structfield.pod_sandbox_id).
    #[must_use]
    pub fn with_pod_sandbox_id(mut self, value: impl Into<String>) -> Self {
        self.pod_sandbox_id = value.into();
        self
    }

    /// Sets [`port`](#structfield.port).
    #[must_use]
    pub fn with_port(mut self, value: impl IntoIterator<Item = i32>) -> Self {
        self.port = value.into_iter().collect();
        self
    }
}

message!(PortForwardRequest {
    1 pod_sandbox_id "pod_sandbox_id" if_set,
    2 port "port" if_set,
});

/// Where to connect.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct PortForwardResponse {
    /// An absolute URL that works once and for a short time. Whoever holds it gets in, so treat it as
    /// a secret.
    pub url: String,
    unknown_fields: UnknownFields,
}

impl PortForwardResponse {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            url: <String>::new(),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`url`](#structfield.url).
    #[must_use]
    pub fn with_url(mut self, value: impl Into<String>) -> Self {
        self.url = value.into();
        self
    }
}

message!(PortForwardResponse {
    1 url "url" secret,
});
