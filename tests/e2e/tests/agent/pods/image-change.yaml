# A new image replaces the container in its pod.
apiVersion: v1
kind: Pod
metadata:
  name: image-change
  annotations:
    e2e/first: Running ready app=running
    e2e/then: >-
      kubectl -n NODE set image pod/image-change app=nginx:1.22
    e2e/expect: Running ready app#1=running
spec:
  nodeName: NODE
  containers:
    - name: app
      image: busybox:1.36
      command: [sh, -c, 'trap "exit 9" TERM; touch /tmp/up; sleep 600 & wait']
      readinessProbe: {exec: {command: [cat, /tmp/up]}, periodSeconds: 1, timeoutSeconds: 30}
