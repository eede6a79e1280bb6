# One process namespace, under a RuntimeClass.
apiVersion: v1
kind: Pod
metadata:
  name: shared-processes
  annotations:
    e2e/expect: Running app=running peer=0:Completed
spec:
  nodeName: NODE
  restartPolicy: Never
  runtimeClassName: plain
  shareProcessNamespace: true
  containers:
    - name: app
      image: busybox:1.36
      command: [sleep, '600']
    - name: peer
      image: busybox:1.36
      command: [sh, -c, 'until pgrep -x sleep > /dev/null; do usleep 100000; done; echo seen']
