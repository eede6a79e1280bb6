# An ephemeral container joins its target's processes.
apiVersion: v1
kind: Pod
metadata:
  name: ephemeral
  annotations:
    e2e/first: Running ready app=running
    e2e/then: >-
      kubectl -n NODE debug ephemeral --container=debug --target=app --image=busybox:1.36
      --profile=general -- cat /proc/1/comm
    e2e/expect: Running ready app=running debug=0:Completed
spec:
  nodeName: NODE
  containers:
    - name: app
      image: busybox:1.36
      command: [sleep, '600']
