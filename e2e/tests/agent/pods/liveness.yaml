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
      command: [sh, -c, 'trap "exit 6" TERM; echo run >> /shared/runs; cat /shared/runs; sleep 600 & wait']
      livenessProbe:
        exec: {command: [sh, -c, 'test $(cat /shared/runs | wc -l) -ne 1']}
        periodSeconds: 1
        timeoutSeconds: 30
        failureThreshold: 2
      volumeMounts: [{name: shared, mountPath: /shared}]
