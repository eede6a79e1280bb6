# Links that end in the volume are followed, whichever way they go. One that ends outside is refused.
apiVersion: v1
kind: Pod
metadata:
  name: sub-paths
  annotations:
    e2e/expect: >-
      Pending links=0:Completed empty=CreateContainerConfigError inside=0:Completed
      outside=CreateContainerConfigError
spec:
  nodeName: NODE
  restartPolicy: Never
  volumes: [{name: v, hostPath: {path: /var/lib/lab/NODE-links, type: DirectoryOrCreate}}]
  initContainers:
    - name: links
      image: busybox:1.36
      command:
        - sh
        - -c
        - |
          cd /v; mkdir data; echo found > data/file
          ln -s /var/lib/lab/NODE-links/data absolute; ln -s ../NODE-links/data back; ln -s .. up
      volumeMounts: [{name: v, mountPath: /v}]
  containers:
    - name: inside
      image: busybox:1.36
      command: [sh, -c, 'cat /a/file /b; ls /a']
      volumeMounts:
        - {name: v, mountPath: /a, subPath: absolute}
        - {name: v, mountPath: /b, subPath: ./back//file/}
        - {name: v, mountPath: /c, subPath: absolute/new..dir}
    - name: outside
      image: busybox:1.36
      volumeMounts: [{name: v, mountPath: /v, subPath: up}]
    - name: empty
      image: busybox:1.36
      env: [{name: TENANT, value: ''}]
      volumeMounts: [{name: v, mountPath: /v, subPathExpr: $(TENANT)}]
