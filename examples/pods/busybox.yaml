# A web server in a real container. It needs a container runtime, and so root:
#   node-agent --manifests examples/pods/busybox.yaml --runtime-endpoint /run/containerd/containerd.sock
apiVersion: v1
kind: Pod
metadata:
  name: busybox
spec:
  terminationGracePeriodSeconds: 2
  volumes:
    - name: site
      emptyDir: {}
  initContainers:
    - name: write
      image: busybox:1.36
      command: [sh, -c, 'echo "Hello from $HOSTNAME" > /site/index.html']
      volumeMounts:
        - {name: site, mountPath: /site}
  containers:
    - name: serve
      image: busybox:1.36
      command: [httpd, -f, -p, '8080', -h, /site]
      ports:
        - {name: http, containerPort: 8080}
      readinessProbe:
        httpGet: {port: http}
        periodSeconds: 1
      resources:
        limits: {memory: 64Mi}
      securityContext:
        runAsUser: 65534
        readOnlyRootFilesystem: true
      volumeMounts:
        - {name: site, mountPath: /site, readOnly: true}
