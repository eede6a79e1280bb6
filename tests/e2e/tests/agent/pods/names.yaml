# Host name, host aliases and resolver settings.
apiVersion: v1
kind: Pod
metadata:
  name: names
  annotations:
    e2e/expect: Succeeded app=0:Completed
spec:
  nodeName: NODE
  restartPolicy: Never
  hostname: box
  subdomain: rack
  hostAliases: [{ip: 192.0.2.77, hostnames: [one, two]}]
  dnsPolicy: None
  dnsConfig: {nameservers: [192.0.2.53], searches: [a.test, b.test], options: [{name: ndots, value: '2'}]}
  containers:
    - name: app
      image: busybox:1.36
      command: [sh, -c, 'hostname; grep -v -e ^# -e box /etc/hosts | grep .; sort /etc/resolv.conf']
