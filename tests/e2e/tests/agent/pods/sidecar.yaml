# A sidecar's startup probe gates the rest, and it is stopped when the job ends.
apiVersion: v1
kind: Pod
metadata:
  name: sidecar
  annotations:
    e2e/expect: Succeeded side=7:Error init=0:Completed app=0:Completed
spec:
  nodeName: NODE
  restartPolicy: Never
  volumes: [{name: shared, emptyDir: {}}]
  initContainers:
    - name: side
      image: busybox:1.36
      command: [sh, -c, 'trap "echo stopped; exit 7" TERM; sleep 1; echo up > /shared/side; sleep 600 & wait']
      restartPolicy: Always
      startupProbe: {exec: {command: [cat, /shared/side]}, periodSeconds: 1, timeoutSeconds: 30, failureThreshold: 60}
      volumeMounts: [{name: shared, mountPath: /shared}]
    - name: init
      image: busybox:1.36
      command: [sh, -c, 'cat /shared/side']
      volumeMounts: [{name: shared, mountPath: /shared}]
  containers:
    - name: app
      image: busybox:1.36
      command: [sh, -c, 'echo job']
