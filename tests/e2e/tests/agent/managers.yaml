apiVersion: v1
kind: Secret
metadata: {name: login}
stringData:
  .dockerconfigjson: '{"auths": {"127.0.0.1:5001": {"username": "lab", "password": "open-sesame"}}}'
---
apiVersion: v1
kind: Secret
metadata: {name: outdated}
stringData:
  .dockerconfigjson: '{"auths": {"127.0.0.1:5001": {"username": "lab", "password": "wrong"}}}'
---
apiVersion: v1
kind: Pod
metadata: {name: no-secret}
spec:
  containers: [{name: app, image: '127.0.0.1:5001/library/nginx:1.22'}]
---
apiVersion: v1
kind: Pod
metadata: {name: chatty}
spec:
  imagePullSecrets: [{name: outdated}, {name: login}]
  containers:
    - name: app
      image: 127.0.0.1:5001/library/busybox:1.36
      command: [sh, -c, 'for n in $(seq 9999); do echo $n; usleep 200000; done']
---
apiVersion: v1
kind: Pod
metadata: {name: third-try}
spec:
  imagePullSecrets: [{name: outdated}, {name: login}]
  volumes: [{name: shared, emptyDir: {}}]
  containers:
    - name: app
      image: 127.0.0.1:5001/library/busybox:1.36
      command: [sh, -c, 'echo >> /shared/runs; test $(wc -l < /shared/runs) = 3 && exec sleep 600']
      volumeMounts: [{name: shared, mountPath: /shared}]
