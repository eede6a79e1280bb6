# What HTTP probes send, and what they make of sloppy replies. `sent` ends once each has had its say.
apiVersion: v1
kind: Pod
metadata:
  name: http-probes
  annotations:
    e2e/expect: >-
      Running server=running bare=running identity=running moved=running sent=0:Completed stalled=running
      to-broken=running
spec:
  nodeName: NODE
  restartPolicy: Never
  volumes: [{name: shared, emptyDir: {}}, {name: site, configMap: {name: sloppy}}]
  initContainers:
    - name: server
      image: busybox:1.36
      command: [nc, -ll, -p, '80', -e, sh, /site/serve]
      restartPolicy: Always
      startupProbe: {tcpSocket: {port: 80}, periodSeconds: 1, failureThreshold: 90}
      volumeMounts: [{name: shared, mountPath: /shared}, {name: site, mountPath: /site}]
  containers:
    - name: bare
      image: busybox:1.36
      command: [sleep, '600']
      readinessProbe: {httpGet: {port: 80, path: 'bare one?a=%41#b'}, periodSeconds: 2, timeoutSeconds: 30}
      # A body that is cut short gives no result, so this kills nothing.
      livenessProbe: {httpGet: {port: 80, path: /short}, periodSeconds: 2, timeoutSeconds: 30, failureThreshold: 1}
    - name: moved
      image: busybox:1.36
      command: [sleep, '600']
      readinessProbe:
        httpGet:
          port: 80
          path: /app/moved
          httpHeaders:
            - {name: x-KEY, value: a}
            - {name: host, value: shop}
            - {name: Accept, value: ''}
            - {name: User-Agent, value: ''}
        periodSeconds: 2
        timeoutSeconds: 30
    - name: to-broken
      image: busybox:1.36
      command: [sleep, '600']
      readinessProbe: {httpGet: {port: 80, path: /app/to-broken}, periodSeconds: 2, timeoutSeconds: 30}
    - name: identity
      image: busybox:1.36
      command: [sleep, '600']
      readinessProbe: {httpGet: {port: 80, path: /identity}, periodSeconds: 2, timeoutSeconds: 30}
    - name: stalled
      image: busybox:1.36
      command: [sleep, '600']
      readinessProbe: {httpGet: {port: 80, path: /stalled}, periodSeconds: 2}
    - name: sent
      image: busybox:1.36
      command:
        - sh
        - -c
        - |
          touch /shared/requests
          for path in /bare%20 '/bare?moved' /app/broken /identity /stalled /short; do
            until [ $(grep -c "GET $path" /shared/requests) -ge 2 ]; do sleep 1; done
          done
          sort -u /shared/requests
      volumeMounts: [{name: shared, mountPath: /shared}]
