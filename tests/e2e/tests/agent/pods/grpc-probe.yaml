# A gRPC probe on the node's network, relayed to the health service of the lab's etcd.
apiVersion: v1
kind: Pod
metadata:
  name: grpc-probe
  annotations:
    e2e/expect: Running ready app=running
spec:
  nodeName: NODE
  hostNetwork: true
  containers:
    - name: app
      image: busybox:1.36
      command: [sh, -c, 'exec nc -ll -p PORT1 -e nc 127.0.0.1 2379']
      readinessProbe: {grpc: {port: PORT1}, periodSeconds: 1, timeoutSeconds: 30}
