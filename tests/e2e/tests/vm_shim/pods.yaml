apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata: {name: vm}
handler: vm
overhead:
  podFixed: {memory: 384Mi}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: words}
data: {greeting: hello}
---
apiVersion: v1
kind: Pod
metadata: {name: plain}
spec:
  nodeName: lab-node
  automountServiceAccountToken: false
  terminationGracePeriodSeconds: 1
  containers:
    - name: web
      image: busybox:1.36
      command: [sh, -c, 'uname -r >/tmp/kernel; echo hello from $(uname -r); exec httpd -f -p 8080 -h /tmp']
      readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 1}
---
apiVersion: v1
kind: Pod
metadata: {name: machine}
spec:
  nodeName: lab-node
  runtimeClassName: vm
  automountServiceAccountToken: false
  terminationGracePeriodSeconds: 1
  securityContext: {runAsUser: 1000, fsGroup: 2000, seccompProfile: {type: RuntimeDefault}}
  volumes:
    - {name: site, emptyDir: {}}
    - {name: words, configMap: {name: words}}
  initContainers:
    - name: prepare
      image: busybox:1.36
      command: [sh, -c, 'uname -r >/site/kernel']
      volumeMounts: [{name: site, mountPath: /site}]
      resources: &resources
        limits: {memory: 64Mi}
  containers:
    - name: web
      image: busybox:1.36
      command: [sh, -c, 'echo $(cat /greeting) from $(cat /site/kernel); exec httpd -f -p 8080 -h /site']
      volumeMounts:
        - {name: site, mountPath: /site, readOnly: true}
        - {name: words, mountPath: /greeting, subPath: greeting}
      securityContext: {readOnlyRootFilesystem: true}
      readinessProbe: {httpGet: {port: 8080, path: /kernel}, periodSeconds: 1, timeoutSeconds: 30}
      resources: *resources
    - name: idle
      image: busybox:1.36
      command: [sleep, '3600']
      volumeMounts: [{name: words, mountPath: /words}]
      resources: *resources
