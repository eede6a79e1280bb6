# Root in the pod is not root on the node, its volumes are its own, and /proc can be unmasked.
apiVersion: v1
kind: Pod
metadata:
  name: user-namespace
  annotations:
    e2e/expect: Succeeded masked=0:Completed unmasked=0:Completed
spec:
  nodeName: NODE
  restartPolicy: Never
  hostUsers: false
  volumes: [{name: scratch, emptyDir: {}}, {name: secret, secret: {secretName: keys, defaultMode: 0400}}]
  containers:
    - name: masked
      image: busybox:1.36
      command:
        - sh
        - -c
        - |
          awk '{print $1, ($2 >= 65536), $3}' /proc/self/uid_map /proc/self/gid_map
          touch /scratch/file; stat -Lc '%n %u:%g' /scratch/file /secret/pin /etc/hosts; cat /secret/pin
          grep -c ' /proc/sys ' /proc/mounts
      volumeMounts: [{name: scratch, mountPath: /scratch}, {name: secret, mountPath: /secret}]
    - name: unmasked
      image: busybox:1.36
      command: [sh, -c, 'grep -c " /proc/" /proc/mounts; true']
      securityContext: {procMount: Unmasked}
