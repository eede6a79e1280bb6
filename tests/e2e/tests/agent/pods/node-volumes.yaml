# hostPath, a tmpfs with a size, and a sub-path from a variable.
apiVersion: v1
kind: Pod
metadata:
  name: node-volumes
  annotations:
    e2e/expect: Succeeded app=0:Completed
spec:
  nodeName: NODE
  restartPolicy: Never
  volumes:
    - {name: host, hostPath: {path: /var/lib/lab/NODE-files, type: DirectoryOrCreate}}
    - {name: memory, emptyDir: {medium: Memory, sizeLimit: 8Mi}}
  containers:
    - name: app
      image: busybox:1.36
      command:
        - sh
        - -c
        - |
          echo kept > /part/file; cat /host/mine/file; touch /host/no
          grep ' /memory ' /proc/mounts | grep -o 'size=[0-9]*k'
      env: [{name: PART, value: mine}]
      volumeMounts:
        - {name: host, mountPath: /host, readOnly: true}
        - {name: host, mountPath: /part, subPathExpr: $(PART)}
        - {name: memory, mountPath: /memory}
