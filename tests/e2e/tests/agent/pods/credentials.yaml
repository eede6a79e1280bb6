# One image is covered by a pull secret with a wildcard host, and the other by the node's own Docker config.
apiVersion: v1
kind: Pod
metadata:
  name: credentials
  annotations:
    e2e/expect: Succeeded of-node=0:Completed of-pod=0:Completed
spec:
  nodeName: NODE
  restartPolicy: Never
  imagePullSecrets: [{name: wildcard}]
  containers:
    - {name: of-pod, image: '127.0.0.1:5001/library/busybox:1.36', imagePullPolicy: Always, command: ['true']}
    - {name: of-node, image: '127.0.0.1:5001/library/nginx:1.22', imagePullPolicy: Always, command: ['true']}
