# An HTTPS postStart hook falls back to HTTP, and the stop signal waits for the preStop hook's body.
apiVersion: v1
kind: Pod
metadata:
  name: http-hooks
  finalizers: [e2e.test/keep]
  annotations:
    e2e/first: Running ready server=running app=running
    e2e/then: >-
      kubectl -n NODE delete pod http-hooks --wait=false
    e2e/expect: Succeeded server=0:Completed app=0:Completed
spec:
  nodeName: NODE
  volumes: [{name: shared, emptyDir: {}}, {name: site, configMap: {name: sloppy}}]
  initContainers:
    - name: server
      image: busybox:1.36
      command:
        - sh
        - -c
        - |
          trap 'exit 0' TERM
          nc -ll -p 81 -e sh -c 'head -c1 > /dev/null; printf "HTTP/1.1 204\n\n"; sleep 5' &
          nc -ll -p 80 -e sh /site/serve &
          wait
      restartPolicy: Always
      startupProbe:
        exec: {command: [sh, -c, 'test $(netstat -ltn | grep -c :8[01]) = 2']}
        periodSeconds: 1
        timeoutSeconds: 30
        failureThreshold: 90
      volumeMounts: [{name: shared, mountPath: /shared}, {name: site, mountPath: /site}]
  containers:
    - name: app
      image: busybox:1.36
      command:
        - sh
        - -c
        - |
          trap 'cat /shared/requests /shared/drain > /dev/termination-log; exit 0' TERM
          touch /shared/up; sleep 600 & wait
      env: [{name: EMPTY_IN_PROBES, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]
      lifecycle:
        postStart: {httpGet: {scheme: HTTPS, port: 81}}
        preStop: {httpGet: {port: 80, path: drain, httpHeaders: [{name: x-key, value: a}]}}
      readinessProbe: {exec: {command: [cat, '/shared/up$(EMPTY_IN_PROBES)']}, periodSeconds: 1, timeoutSeconds: 30}
      volumeMounts: [{name: shared, mountPath: /shared}]
