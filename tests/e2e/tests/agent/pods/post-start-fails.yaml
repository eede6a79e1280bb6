# A failed hook kills its container.
apiVersion: v1
kind: Pod
metadata:
  name: post-start-fails
  annotations:
    e2e/expect: Failed app=137:Error
spec:
  nodeName: NODE
  restartPolicy: Never
  terminationGracePeriodSeconds: 1
  containers:
    - name: app
      image: busybox:1.36
      command: [sh, -c, 'exec sleep 600']
      lifecycle: {postStart: {exec: {command: ['false']}}}
