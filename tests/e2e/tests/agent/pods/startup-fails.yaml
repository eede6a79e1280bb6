# A failed startup probe kills the container.
apiVersion: v1
kind: Pod
metadata:
  name: startup-fails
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
      startupProbe: {tcpSocket: {port: 81}, periodSeconds: 1, failureThreshold: 2}
