# Owners and modes for a non-root pod with an fsGroup, recursive read-only mounts, and a field for Windows.
apiVersion: v1
kind: Pod
metadata:
  name: volume-modes
  annotations:
    e2e/expect: Succeeded app=0:Completed
spec:
  nodeName: NODE
  restartPolicy: Never
  serviceAccountName: robot
  securityContext: {runAsUser: 1000, fsGroup: 2000, windowsOptions: {runAsUserName: ContainerUser}}
  volumes:
    - {name: memory, emptyDir: {medium: Memory}}
    - {name: map, configMap: {name: settings, items: [{key: size, path: deep/size, mode: 0400}]}}
    - {name: self, downwardAPI: {items: [{path: name, fieldRef: {fieldPath: metadata.name}}]}}
    - {name: token, projected: {sources: [{serviceAccountToken: {path: token}}]}}
    - {name: dev, hostPath: {path: /dev}}
  containers:
    - name: app
      image: busybox:1.36
      command:
        - sh
        - -c
        - |
          cd /v; stat -Lc '%n %a %u:%g' memory part map map/deep map/deep/size self self/name token token/token
          grep -E ' /v/(flat|possible|enabled)/shm ' /proc/mounts | cut -d, -f1 | cut -d' ' -f2,4 | sort -u
      volumeMounts:
        - {name: memory, mountPath: /v/memory}
        - {name: memory, mountPath: /v/part, subPath: a/b}
        - {name: map, mountPath: /v/map}
        - {name: self, mountPath: /v/self}
        - {name: token, mountPath: /v/token}
        - {name: dev, mountPath: /v/flat, readOnly: true}
        - {name: dev, mountPath: /v/possible, readOnly: true, recursiveReadOnly: IfPossible}
        - {name: dev, mountPath: /v/enabled, readOnly: true, recursiveReadOnly: Enabled}
