# Restarted until it succeeds.
apiVersion: v1
kind: Pod
metadata:
  name: on-failure
  annotations:
    e2e/expect: Succeeded app#1=0:Completed
spec:
  nodeName: NODE
  restartPolicy: OnFailure
  volumes: [{name: shared, emptyDir: {}}]
  containers:
    - name: app
      image: busybox:1.36
      command: [sh, -c, 'test -e /shared/ran && echo second && exit 0; touch /shared/ran; exit 1']
      volumeMounts: [{name: shared, mountPath: /shared}]
