# An HTTP error keeps a running pod out of service.
apiVersion: v1
kind: Pod
metadata:
  name: unready
  annotations:
    e2e/expect: Running app=running
spec:
  nodeName: NODE
  containers:
    - name: app
      image: busybox:1.36
      command: [sh, -c, 'exec httpd -f -p 80 -h /tmp']
      readinessProbe: {httpGet: {port: 80, path: /missing}, periodSeconds: 1}
