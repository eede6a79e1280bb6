# A host port reaches the pod.
apiVersion: v1
kind: Pod
metadata:
  name: host-port
  annotations:
    e2e/expect: Running ready app=running
spec:
  nodeName: NODE
  containers:
    - name: app
      image: nginx:1.22
      ports: [{containerPort: 80, hostPort: PORT2}]
      readinessProbe: {httpGet: {host: 192.0.2.1, port: PORT2}, periodSeconds: 1, timeoutSeconds: 5}
