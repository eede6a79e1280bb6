# Users, groups, capabilities, a read-only root, seccomp and a sysctl.
apiVersion: v1
kind: Pod
metadata:
  name: security
  annotations:
    e2e/expect: Succeeded app=0:Completed
spec:
  nodeName: NODE
  restartPolicy: Never
  volumes: [{name: shared, emptyDir: {}}]
  securityContext:
    runAsUser: 1000
    runAsGroup: 2000
    fsGroup: 3000
    supplementalGroups: [4000]
    seccompProfile: {type: RuntimeDefault}
    sysctls: [{name: net.ipv4.ip_local_port_range, value: 2000 3000}]
  containers:
    - name: app
      image: busybox:1.36
      command:
        - sh
        - -c
        - |
          id; grep -E '^(CapBnd|NoNewPrivs|Seccomp):' /proc/self/status
          touch /tmp/no /shared/yes; stat -c '%n %a %g' /shared /shared/yes
          cat /proc/sys/net/ipv4/ip_local_port_range; wc -c < /proc/keys
      securityContext:
        runAsUser: 1001
        readOnlyRootFilesystem: true
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL], add: [NET_BIND_SERVICE]}
      volumeMounts: [{name: shared, mountPath: /shared}]
