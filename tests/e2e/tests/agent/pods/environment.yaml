# Variables from every source.
apiVersion: v1
kind: Pod
metadata:
  name: environment
  labels: {tier: front}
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
          env | grep -E '^(T_|KUBERNETES_)' | sort
          test "$IP" = "$(hostname -i)" && echo own address
      resources: {limits: {memory: 100Mi}, requests: {cpu: 20m}}
      envFrom:
        - {prefix: T_MAP_, configMapRef: {name: settings}}
        - {prefix: T_SECRET_, secretRef: {name: keys}}
        - {configMapRef: {name: absent, optional: true}}
      env:
        - {name: T_KEY, valueFrom: {configMapKeyRef: {name: settings, key: colour}}}
        - {name: T_PIN, valueFrom: {secretKeyRef: {name: keys, key: pin}}}
        - {name: T_BOTH, value: $(T_KEY)/$(T_PIN)/$(T_LATER)}
        - {name: T_LATER, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
        - {name: T_LABEL, valueFrom: {fieldRef: {fieldPath: "metadata.labels['tier']"}}}
        - {name: T_MACHINE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
        - {name: T_HOST, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
        - {name: T_DISK, valueFrom: {resourceFieldRef: {resource: requests.ephemeral-storage}}}
        - {name: T_MEMORY, valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: 1Mi}}}
        - {name: T_CPU, valueFrom: {resourceFieldRef: {resource: requests.cpu}}}
        - {name: IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
