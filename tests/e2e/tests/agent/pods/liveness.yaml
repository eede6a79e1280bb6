# A failed liveness probe restarts the container.
apiVersion: v1
kind: Pod
metadata:
  name: liveness
  annotations:
    e2e/expect: Running ready app#1=running
spec:
  nodeName: NODE
  volumes: [{name: shared, emptyDir: {}}]
  containers:
    - name: app
      image: busybox:1.36
      command: [sh, -c, 'trap "exit 6" TERM; mkdir /shared/first && touch /tmp/sick; sleep 600 & wait']
      livenessProbe:
        exec: {command: [test, '!', -e, /tmp/sick]}
        periodSeconds: 1
        timeoutSeconds: 30
        failureThreshold: 2
      volumeMounts: [{name: shared, mountPath: /shared}]
