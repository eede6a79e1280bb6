# Command, arguments, working directory and both streams.
apiVersion: v1
kind: Pod
metadata:
  name: succeeds
  annotations:
    e2e/expect: Succeeded app=0:Completed
spec:
  nodeName: NODE
  restartPolicy: Never
  containers:
    - name: app
      image: busybox:1.36
      command: [sh, -c, 'echo "$0|$1|$2"; pwd; echo aside >&2']
      args: [$(WORD), $$(WORD), $(UNSET)]
      workingDir: /tmp
      env: [{name: WORD, value: two words}]
