# Runs to its end on the embedded process runtime, whose only image is `host`:
#   cargo run -p node-agent -- --manifests examples/pods/hello.yaml --once
apiVersion: v1
kind: Pod
metadata:
  name: hello
spec:
  restartPolicy: Never
  initContainers:
    - name: prepare
      image: host
      command: [echo, Init containers run first.]
  containers:
    - name: greet
      image: host
      command: [sh, -c, 'echo "Hello from pod $(POD)!"; sleep 1; echo Goodbye.']
      env:
        - name: POD
          valueFrom:
            fieldRef:
              fieldPath: metadata.name
