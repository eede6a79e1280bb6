# A sidecar starts before the job and is stopped after it. The job's settings come from a ConfigMap.
#   cargo run -p node-agent -- --manifests examples/pods/sidecar.yaml --once
apiVersion: v1
kind: ConfigMap
metadata:
  name: job-settings
data:
  STEPS: one two three
---
apiVersion: v1
kind: Pod
metadata:
  name: sidecar
spec:
  restartPolicy: Never
  initContainers:
    - name: helper
      image: host
      restartPolicy: Always
      command: [sh, -c, 'trap "echo Signing off.; exit 0" TERM; echo Standing by.; sleep 600 & wait']
      startupProbe:
        exec:
          command: ['true']
        initialDelaySeconds: 1
  containers:
    - name: job
      image: host
      command: [sh, -c, 'for step in $STEPS; do echo "Step $step."; done']
      envFrom:
        - configMapRef:
            name: job-settings
