# An image that must not be pulled, and one that cannot be named.
apiVersion: v1
kind: Pod
metadata:
  name: image-policies
  annotations:
    e2e/expect: Pending invalid=InvalidImageName never=ErrImageNeverPull
spec:
  nodeName: NODE
  containers:
    - name: never
      image: nginx:latest
      imagePullPolicy: Never
    - name: invalid
      image: Not/An/IMAGE
