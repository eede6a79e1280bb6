# Restarted even after success, then held back.
apiVersion: v1
kind: Pod
metadata:
  name: crash-loop
  annotations:
    e2e/expect: Running app=CrashLoopBackOff
spec:
  nodeName: NODE
  containers:
    - name: app
      image: busybox:1.36
      command: [sh, -c, 'echo again']
