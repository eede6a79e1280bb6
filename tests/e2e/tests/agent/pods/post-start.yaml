# The next container waits for the hook.
apiVersion: v1
kind: Pod
metadata:
  name: post-start
  annotations:
    e2e/expect: Running app=running next=0:Completed
spec:
  nodeName: NODE
  restartPolicy: Never
  volumes: [{name: shared, emptyDir: {}}]
  containers:
    - name: app
      image: busybox:1.36
      command: [sh, -c, 'exec sleep 600']
      lifecycle: {postStart: {exec: {command: [sh, -c, 'sleep 1; echo hooked > /shared/hook']}}}
      volumeMounts: [{name: shared, mountPath: /shared}]
    - name: next
      image: busybox:1.36
      command: [sh, -c, 'cat /shared/hook']
      volumeMounts: [{name: shared, mountPath: /shared}]
