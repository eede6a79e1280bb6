# The registry has no such image.
apiVersion: v1
kind: Pod
metadata:
  name: image-missing
  annotations:
    e2e/expect: Pending app=ImagePullBackOff
spec:
  nodeName: NODE
  containers:
    - name: app
      image: busybox:no-such-tag
