# An HTTPS probe sends its headers, to a server whose certificate it has no reason to trust.
apiVersion: v1
kind: Pod
metadata:
  name: https-probe
  annotations:
    e2e/expect: Running ready app=running
spec:
  nodeName: NODE
  volumes: [{name: tls, hostPath: {path: /run/lab/certs, type: Directory}}]
  containers:
    - name: app
      image: nginx:1.22
      command:
        - sh
        - -c
        - |
          echo 'daemon off; pid /tmp/pid; user nobody nogroup; events {} http { access_log off; server {
            listen 443 ssl; ssl_certificate /tls/apiserver.crt; ssl_certificate_key /tls/apiserver.key;
            if ($http_x_word = please) { return 200; } return 403; } }' > /tmp/conf
          exec nginx -c /tmp/conf
      readinessProbe:
        httpGet: {scheme: HTTPS, port: 443, httpHeaders: [{name: X-Word, value: please}]}
        periodSeconds: 1
        timeoutSeconds: 30
      volumeMounts: [{name: tls, mountPath: /tls, readOnly: true}]
