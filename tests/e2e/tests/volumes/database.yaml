apiVersion: v1
kind: PersistentVolume
metadata: {name: redis}
spec:
  accessModes: [ReadWriteOnce]
  capacity: {storage: 1Gi}
  storageClassName: disk
  local: {path: /var/lib/lab/redis}
  nodeAffinity:
    required:
      nodeSelectorTerms:
        - matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [lab-node]}]
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: scratch}
spec:
  accessModes: [ReadWriteOnce]
  capacity: {storage: 1Mi}
  storageClassName: scratch
  hostPath: {path: /var/lib/lab/scratch}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: redis}
spec:
  selector: {matchLabels: {app: redis}}
  template:
    metadata: {labels: {app: redis}}
    spec:
      nodeName: lab-node
      securityContext: {runAsUser: 999, fsGroup: 999}
      containers:
        - name: redis
          image: redis:7
          args: [redis-server, --dir, /data, --appendonly, "yes", --appendfsync, always]
          volumeMounts: [{name: data, mountPath: /data}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        storageClassName: disk
        resources: {requests: {storage: 1Gi}}
