# activeDeadlineSeconds ends a pod.
apiVersion: v1
kind: Pod
metadata:
  name: deadline
  annotations:
    e2e/first: Running ready app=running
    e2e/then: >-
      kubectl -n NODE patch pod deadline -p '{"spec": {"activeDeadlineSeconds": 1}}'
    e2e/expect: Failed:DeadlineExceeded
spec:
  nodeName: NODE
  activeDeadlineSeconds: 600
  terminationGracePeriodSeconds: 1
  containers:
    - name: app
      image: busybox:1.36
      command: [sh, -c, 'exec sleep 600']
