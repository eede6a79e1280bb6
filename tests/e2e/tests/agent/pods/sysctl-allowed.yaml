# Unsafe sysctls that the node allows, by name and by pattern.
apiVersion: v1
kind: Pod
metadata:
  name: sysctl-allowed
  annotations:
    e2e/expect: Succeeded app=0:Completed
spec:
  nodeName: NODE
  restartPolicy: Never
  securityContext:
    sysctls: [{name: net/core/somaxconn, value: '777'}, {name: kernel.msgmax, value: '7777'}]
  containers:
    - name: app
      image: busybox:1.36
      command: [cat, /proc/sys/net/core/somaxconn, /proc/sys/kernel/msgmax]
