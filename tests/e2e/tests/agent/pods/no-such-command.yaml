# The runtime cannot start the process.
apiVersion: v1
kind: Pod
metadata:
  name: no-such-command
  annotations:
    e2e/expect: Failed app=128:StartError
spec:
  nodeName: NODE
  restartPolicy: Never
  containers:
    - name: app
      image: busybox:1.36
      command: [/no/such/program]
