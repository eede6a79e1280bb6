# A pod that the node cannot serve yet stays Pending, with an Event that names what it lacks.
apiVersion: v1
kind: Pod
metadata:
  name: waits
  annotations:
    e2e/expect: Pending app=ContainerCreating
    e2e/warning: csi
spec:
  nodeName: NODE
  volumes: [{name: disk, csi: {driver: csi.absent.test}}]
  containers:
    - name: app
      image: busybox:1.36
      volumeMounts: [{name: disk, mountPath: /disk}]
