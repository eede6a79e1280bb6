# An unsafe sysctl that the node does not allow.
apiVersion: v1
kind: Pod
metadata:
  name: sysctl-forbidden
  annotations:
    e2e/expect: Failed:SysctlForbidden
spec:
  nodeName: NODE
  securityContext: {sysctls: [{name: kernel.shmmni, value: '777'}]}
  containers: [{name: app, image: 'busybox:1.36'}]
