apiVersion: v1
kind: ServiceAccount
metadata: {name: shop}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data: {colour: teal}
---
apiVersion: v1
kind: Secret
metadata: {name: login}
stringData: {password: correct-horse}
---
apiVersion: v1
kind: Service
metadata: {name: my-db}
spec:
  clusterIP: 10.96.0.77
  ports: [{port: 5432}]
---
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata: {name: standard}
handler: runc
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: read-nodes}
rules: [{apiGroups: [""], resources: [nodes/proxy], verbs: [get]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: read-nodes}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: read-nodes}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: readers}]
---
apiVersion: v1
kind: Pod
metadata: {name: web}
spec:
  nodeName: lab-node
  runtimeClassName: standard
  serviceAccountName: shop
  readinessGates: [{conditionType: example.com/balancer}]
  containers:
    - name: app
      image: busybox:1.36
      command:
        - sh
        - -c
        - |
          trap 'exit 3' TERM
          echo one; echo two; echo three
          httpd -f -p 8080 -h /data &
          wait
      env:
        - name: PASSWORD
          valueFrom: {secretKeyRef: {name: login, key: password}}
      volumeMounts: [{name: data, mountPath: /data}]
  volumes:
    - name: data
      projected:
        sources:
          - configMap: {name: settings}
          - serviceAccountToken: {path: token, audience: shop}
---
apiVersion: v1
kind: Pod
metadata: {name: shell}
spec:
  nodeName: lab-node
  terminationGracePeriodSeconds: 1
  containers:
    - {name: app, image: "busybox:1.36", command: [sh], stdin: true, stdinOnce: true}
  restartPolicy: Never
---
apiVersion: v1
kind: Pod
metadata: {name: second-try}
spec:
  nodeName: lab-node
  terminationGracePeriodSeconds: 1
  containers:
    - name: app
      image: busybox:1.36
      command:
        - sh
        - -c
        - if [ -e /mark/seen ]; then echo second; sleep 999; else touch /mark/seen; echo first; exit 1; fi
      volumeMounts: [{name: mark, mountPath: /mark}]
  volumes: [{name: mark, emptyDir: {}}]
---
apiVersion: v1
kind: Pod
metadata: {name: no-image}
spec:
  nodeName: lab-node
  containers: [{name: app, image: "absent:1"}]
---
apiVersion: v1
kind: Pod
metadata: {name: unsupported}
spec:
  nodeName: lab-node
  containers: [{name: app, image: "busybox:1.36"}]
  resourceClaims: [{name: gpu, resourceClaimName: gpu}]
---
apiVersion: v1
kind: Pod
metadata: {name: elsewhere}
spec:
  nodeName: another-node
  containers: [{name: app, image: "busybox:1.36"}]
