# More memory than the node has.
apiVersion: v1
kind: Pod
metadata:
  name: too-big
  annotations:
    e2e/expect: Failed:OutOfmemory
spec:
  nodeName: NODE
  containers:
    - name: app
      image: busybox:1.36
      resources: {requests: {memory: 900Ti}}
