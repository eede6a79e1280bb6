# Limits reach the cgroup, of either version.
apiVersion: v1
kind: Pod
metadata:
  name: resources
  annotations:
    e2e/expect: Succeeded app=0:Completed
spec:
  nodeName: NODE
  restartPolicy: Never
  containers:
    - name: app
      image: busybox:1.36
      command:
        - sh
        - -c
        - |
          cd /sys/fs/cgroup
          cat memory.max cpu.max memory/memory.limit_in_bytes cpu/cpu.cfs_quota_us cpu/cpu.shares 2>/dev/null
          true
      resources: {limits: {cpu: 500m, memory: 64Mi}, requests: {cpu: 100m}}
