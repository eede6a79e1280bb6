# Deletion: the hook, the signal, then the sidecar. The finalizer keeps the status readable.
apiVersion: v1
kind: Pod
metadata:
  name: graceful
  finalizers: [e2e.test/keep]
  annotations:
    e2e/first: Running ready side=running app=running
    e2e/then: >-
      kubectl -n NODE delete pod graceful --wait=false
    e2e/expect: Succeeded side=0:Completed app=0:Completed
spec:
  nodeName: NODE
  volumes: [{name: shared, emptyDir: {}}]
  initContainers:
    - name: side
      image: busybox:1.36
      command:
        - sh
        - -c
        - |
          trap 'echo sidecar >> /shared/order; cat /shared/order > /dev/termination-log; exit 0' TERM
          sleep 600 & wait
      restartPolicy: Always
      volumeMounts: [{name: shared, mountPath: /shared}]
  containers:
    - name: app
      image: busybox:1.36
      command:
        - sh
        - -c
        - |
          trap 'sleep 1; echo signal >> /shared/order; exit 0' TERM
          touch /shared/up; sleep 600 & wait
      lifecycle: {preStop: {exec: {command: [sh, -c, 'echo hook >> /shared/order']}}}
      readinessProbe: {exec: {command: [cat, /shared/up]}, periodSeconds: 1, timeoutSeconds: 30}
      volumeMounts: [{name: shared, mountPath: /shared}]
