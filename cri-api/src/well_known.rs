//! Strings that kubelets and runtimes agree on.

/// Labels that a kubelet puts on sandboxes and containers. Those made by other tools may lack them.
/// Upstream they are `KubernetesPodNameLabel` and its neighbours in `k8s.io/kubelet/pkg/types`.
pub mod labels {
    /// The pod's name.
    pub const POD_NAME: &str = "io.kubernetes.pod.name";
    /// The pod's Kubernetes namespace.
    pub const POD_NAMESPACE: &str = "io.kubernetes.pod.namespace";
    /// The pod's uid.
    pub const POD_UID: &str = "io.kubernetes.pod.uid";
    /// The container's name in the pod's spec. Not on sandboxes.
    pub const CONTAINER_NAME: &str = "io.kubernetes.container.name";
}

/// Annotations in which a kubelet keeps its own state on a container. Upstream they are
/// `containerHashLabel` and its neighbours in `pkg/kubelet/kuberuntime/labels.go`.
pub mod annotations {
    /// A hash of the container's spec, in hex. When it changes the container is replaced.
    pub const CONTAINER_HASH: &str = "io.kubernetes.container.hash";
    /// How often the container was restarted.
    pub const RESTART_COUNT: &str = "io.kubernetes.container.restartCount";
    /// The file in the container that holds its termination message.
    pub const TERMINATION_MESSAGE_PATH: &str = "io.kubernetes.container.terminationMessagePath";
    /// `File` or `FallbackToLogsOnError`.
    pub const TERMINATION_MESSAGE_POLICY: &str = "io.kubernetes.container.terminationMessagePolicy";
    /// The preStop hook, as JSON.
    pub const PRE_STOP_HANDLER: &str = "io.kubernetes.container.preStopHandler";
    /// The container's ports, as JSON.
    pub const PORTS: &str = "io.kubernetes.container.ports";
    /// The grace period of the pod's deletion, in seconds.
    pub const DELETION_GRACE_PERIOD: &str = "io.kubernetes.pod.deletionGracePeriod";
    /// The grace period in the pod's spec, in seconds.
    pub const TERMINATION_GRACE_PERIOD: &str = "io.kubernetes.pod.terminationGracePeriod";
}

/// The types of [`RuntimeCondition`](crate::v1::RuntimeCondition) that every runtime reports.
pub mod conditions {
    /// Containers can be run.
    pub const RUNTIME_READY: &str = "RuntimeReady";
    /// Sandboxes can be given a network.
    pub const NETWORK_READY: &str = "NetworkReady";
}

/// The usual values of [`ContainerStatus::reason`](crate::v1::ContainerStatus::reason). They are
/// containerd's `completeExitReason`, `errorStartReason` and their neighbours.
pub mod reasons {
    /// It exited with code 0.
    pub const COMPLETED: &str = "Completed";
    /// It exited with another code, or a signal ended it.
    pub const ERROR: &str = "Error";
    /// The kernel killed it for lack of memory. The code is 137.
    pub const OOM_KILLED: &str = "OOMKilled";
    /// Its process could not be started. The code is 128.
    pub const START_ERROR: &str = "StartError";
    /// Its exit status was lost. The code is 255.
    pub const UNKNOWN: &str = "Unknown";
}
