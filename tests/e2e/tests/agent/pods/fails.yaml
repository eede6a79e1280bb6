# One failure fails the pod once all have ended. Termination messages.
apiVersion: v1
kind: Pod
metadata:
  name: fails
  annotations:
    e2e/expect: Failed bad=3:Error good=0:Completed quiet=4:Error
spec:
  nodeName: NODE
  restartPolicy: Never
  containers:
    - name: good
      image: busybox:1.36
      command: [sh, -c, 'echo fine > /said']
      terminationMessagePath: /said
    - name: bad
      image: busybox:1.36
      command: [sh, -c, 'echo broke > /dev/termination-log; exit 3']
    - name: quiet
      image: busybox:1.36
      command: [sh, -c, 'echo last words; exit 4']
      terminationMessagePolicy: FallbackToLogsOnError
