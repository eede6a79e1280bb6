# Crashes after a second. It is restarted at once, then after 10 s, 20 s, 40 s and so on.
#   cargo run -p node-agent -- --manifests examples/pods/crashing.yaml
# Edit this file while it runs, and the agent replaces the pod. Ctrl-C removes it.
apiVersion: v1
kind: Pod
metadata:
  name: crashing
spec:
  containers:
    - name: app
      image: host
      command: [sh, -c, 'echo Working...; sleep 1; echo Something broke. >&2; exit 1']
