# Restarted even after success, then held back. The kubelet reports that only at its next sync,
# which without a change to the pod comes a moment before the next run.
apiVersion: v1
kind: Pod
metadata:
  name: crash-loop
  annotations:
    e2e/first: |
      Running app#1=0:Completed
      Running app#2=0:Completed
      Running app#3=0:Completed
    e2e/then: >-
      kubectl -n NODE annotate --overwrite pod crash-loop nudge=$RANDOM
    e2e/expect: Running app=CrashLoopBackOff
spec:
  nodeName: NODE
  containers:
    - name: app
      image: busybox:1.36
      command: [sh, -c, 'echo again']
