# Another image, mounted read-only.
apiVersion: v1
kind: Pod
metadata:
  name: image-volume
  annotations:
    e2e/expect: Succeeded app=0:Completed
spec:
  nodeName: NODE
  restartPolicy: Never
  volumes: [{name: web, image: {reference: 'nginx:1.22'}}]
  containers:
    - name: app
      image: busybox:1.36
      command: [sh, -c, 'ls /web/etc/nginx; touch /web/new; true']
      volumeMounts: [{name: web, mountPath: /web}]
