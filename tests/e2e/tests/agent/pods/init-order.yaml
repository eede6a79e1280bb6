# Init containers run in order, one at a time.
apiVersion: v1
kind: Pod
metadata:
  name: init-order
  annotations:
    e2e/expect: Succeeded one=0:Completed two=0:Completed app=0:Completed
spec:
  nodeName: NODE
  restartPolicy: Never
  volumes: [{name: shared, emptyDir: {}}]
  initContainers:
    - name: one
      image: busybox:1.36
      command: [sh, -c, 'sleep 1; echo one >> /shared/order']
      volumeMounts: [{name: shared, mountPath: /shared}]
    - name: two
      image: busybox:1.36
      command: [sh, -c, 'echo two >> /shared/order']
      volumeMounts: [{name: shared, mountPath: /shared}]
  containers:
    - name: app
      image: busybox:1.36
      command: [sh, -c, 'cat /shared/order']
      volumeMounts: [{name: shared, mountPath: /shared}]
