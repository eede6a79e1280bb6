# A failed init container ends the pod.
apiVersion: v1
kind: Pod
metadata:
  name: init-fails
  annotations:
    e2e/expect: Failed one=5:Error two=PodInitializing app=PodInitializing
spec:
  nodeName: NODE
  restartPolicy: Never
  initContainers:
    - name: one
      image: busybox:1.36
      command: [sh, -c, 'exit 5']
    - name: two
      image: busybox:1.36
      command: [sh, -c, 'echo never']
  containers:
    - name: app
      image: busybox:1.36
      command: [sh, -c, 'echo never']
