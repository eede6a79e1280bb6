# Each container adds its name to /run/gates/runs as it starts. GATE stands for a shell function.
apiVersion: v1
kind: Pod
metadata: { name: server }
spec:
  volumes:
  - { name: gates, hostPath: { path: /run/gates } }
  - { name: disk, emptyDir: {} }
  - { name: memory, emptyDir: { medium: Memory } }
  - { name: settings, configMap: { name: settings } }
  - { name: secret, secret: { secretName: secret } }
  initContainers:
  - name: init
    image: busybox:1.36
    command: [sh, -c, 'echo init >>/run/gates/runs']
    volumeMounts: [{ name: gates, mountPath: /run/gates }]
  containers:
  - name: server
    image: busybox:1.36
    command:
    - sh
    - -c
    - |
      GATE; echo server >>/run/gates/runs; trap 'exit 5' TERM
      seq 1000; gate down; seq 1001 2000; gate up; seq 2001 3000; gate never
    env: [{ name: POD, valueFrom: { fieldRef: { fieldPath: metadata.name } } }]
    resources: { requests: { cpu: 10m }, limits: { memory: 128Mi } }
    readinessProbe: { exec: { command: ['true'] }, periodSeconds: 2, timeoutSeconds: 30 }
    lifecycle:
      postStart: { exec: { command: [sh, -c, 'echo post-start >>/run/gates/runs'] } }
      preStop: { exec: { command: [touch, /run/gates/pre-stop] } }
    volumeMounts:
    - { name: gates, mountPath: /run/gates }
    - { name: disk, mountPath: /disk }
    - { name: disk, mountPath: /sub, subPath: sub }
    - { name: memory, mountPath: /memory }
    - { name: settings, mountPath: /settings }
    - { name: secret, mountPath: /secret }
---
apiVersion: v1
kind: Secret
metadata: { name: secret }
stringData: { word: secret }
---
apiVersion: v1
kind: Pod
metadata: { name: succeeded }
spec:
  restartPolicy: OnFailure
  volumes: [{ name: gates, hostPath: { path: /run/gates } }]
  containers:
  - name: job
    image: busybox:1.36
    command: [sh, -c, 'echo succeeded >>/run/gates/runs; echo 1']
    volumeMounts: [{ name: gates, mountPath: /run/gates }]
---
apiVersion: v1
kind: Pod
metadata: { name: failed }
spec:
  restartPolicy: Never
  volumes: [{ name: gates, hostPath: { path: /run/gates } }]
  containers:
  - name: job
    image: busybox:1.36
    command: [sh, -c, 'echo failed >>/run/gates/runs; exit 3']
    volumeMounts: [{ name: gates, mountPath: /run/gates }]
---
apiVersion: v1
kind: Pod
metadata: { name: quitter }
spec:
  restartPolicy: Never
  volumes: [{ name: gates, hostPath: { path: /run/gates } }]
  containers:
  - name: job
    image: busybox:1.36
    command: [sh, -c, 'GATE; echo quitter >>/run/gates/runs; echo 1; gate down; echo 2; exit 42']
    volumeMounts: [{ name: gates, mountPath: /run/gates }]
