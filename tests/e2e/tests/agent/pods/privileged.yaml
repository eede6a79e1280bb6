# A privileged container may mount, sees the node's devices, and has nothing masked.
apiVersion: v1
kind: Pod
metadata:
  name: privileged
  annotations:
    e2e/expect: Succeeded app=0:Completed
spec:
  nodeName: NODE
  restartPolicy: Never
  containers:
    - name: app
      image: busybox:1.36
      command:
        - sh
        - -ec
        - |
          mount -t tmpfs own /tmp; test -c /dev/kmsg; test ! -c /proc/keys
          grep -E '^(CapEff|Seccomp):' /proc/self/status
          grep ' /sys ' /proc/mounts | cut -d' ' -f4 | cut -d, -f1
      securityContext: {privileged: true}
