# HTTP by port name and TCP, on the image's own command.
apiVersion: v1
kind: Pod
metadata:
  name: network-probes
  annotations:
    e2e/expect: Running ready app=running
spec:
  nodeName: NODE
  containers:
    - name: app
      image: nginx:1.22
      ports: [{name: web, containerPort: 80}]
      startupProbe: {tcpSocket: {port: 80}, periodSeconds: 1, failureThreshold: 60}
      readinessProbe: {httpGet: {port: web, path: /}, periodSeconds: 1, timeoutSeconds: 30}
