# Deletion of a container that ignores the signal, with a grace period shorter than the spec's.
apiVersion: v1
kind: Pod
metadata:
  name: forced
  finalizers: [e2e.test/keep]
  annotations:
    e2e/first: Running ready app=running
    e2e/then: >-
      kubectl -n NODE delete pod forced --wait=false --grace-period=1
    e2e/expect: Failed app=137:Error
spec:
  nodeName: NODE
  terminationGracePeriodSeconds: 600
  containers:
    - name: app
      image: busybox:1.36
      command: [sh, -c, 'exec sleep 600']
