# A missing key, and a root image where root is forbidden.
apiVersion: v1
kind: Pod
metadata:
  name: config-errors
  annotations:
    e2e/expect: Pending key=CreateContainerConfigError root=CreateContainerConfigError
spec:
  nodeName: NODE
  containers:
    - name: key
      image: busybox:1.36
      env: [{name: X, valueFrom: {secretKeyRef: {name: keys, key: absent}}}]
    - name: root
      image: busybox:1.36
      securityContext: {runAsNonRoot: true}
