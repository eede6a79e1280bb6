# ConfigMap, Secret, downward and projected volumes, with modes and a sub-path.
apiVersion: v1
kind: Pod
metadata:
  name: generated-volumes
  labels: {tier: front, app: shop}
  annotations:
    e2e/expect: Succeeded app=0:Completed
spec:
  nodeName: NODE
  restartPolicy: Never
  serviceAccountName: robot
  volumes:
    - {name: map, configMap: {name: settings}}
    - {name: secret, secret: {secretName: keys, defaultMode: 0400, items: [{key: pin, path: deep/pin}]}}
    - {name: self, downwardAPI: {items: [{path: labels, mode: 0600, fieldRef: {fieldPath: metadata.labels}}]}}
    - name: all
      projected:
        sources:
          - configMap: {name: settings, items: [{key: size, path: size}]}
          - secret: {name: absent, optional: true}
          - serviceAccountToken: {path: token, audience: tests}
  containers:
    - name: app
      image: busybox:1.36
      command:
        - sh
        - -c
        - |
          for file in /map/* /secret/deep/pin /self/labels /all/size /etc/colour; do
            stat -Lc '%n %a' $file; cat $file; echo
          done
          cut -d. -f2 /all/token | base64 -d 2>/dev/null | grep -o '"aud":[^]]*]'
          touch /map/new; grep ' /secret ' /proc/mounts | cut -d' ' -f3
      volumeMounts:
        - {name: map, mountPath: /map}
        - {name: map, mountPath: /etc/colour, subPath: colour}
        - {name: secret, mountPath: /secret}
        - {name: self, mountPath: /self}
        - {name: all, mountPath: /all}
