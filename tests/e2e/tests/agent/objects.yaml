# What the pods refer to. Each node has a namespace of its own name.
{apiVersion: v1, kind: Namespace, metadata: {name: NODE}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: robot}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {colour: green, size: large}}
---
{apiVersion: v1, kind: Secret, metadata: {name: keys}, stringData: {pin: '1234'}}
---
{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: plain}, handler: runc}
---
apiVersion: v1
kind: Secret
metadata: {name: wildcard}
type: kubernetes.io/dockerconfigjson
stringData:
  .dockerconfigjson: '{"auths": {"*.0.0.1:5001/library/busybox": {"username": "lab", "password": "open-sesame"}}}'
---
# A web server of the kind that people write in a shell. It notes each request in /shared/requests.
apiVersion: v1
kind: ConfigMap
metadata: {name: sloppy}
data:
  serve: |
    read -r method path version || exit
    request="$method $path $version"
    while read -r line && [ ${#line} -gt 1 ]; do request="$request|$line"; done
    echo "$request" | tr -d '\r' | sed 's/10\.88\.[0-9.]*/POD/g' >> /shared/requests
    ok='HTTP/1.1 200 OK'
    case $path in
      /bare*) printf 'HTTP/1.0  200\nServed by : sh\n and nc\n\nfine' ;;
      /app/moved) printf 'HTTP/1.1 302\nLocation: ../bare?moved\n\n' ;;
      /app/to-broken) printf 'HTTP/1.1 302\nLocation: broken\n\n' ;;
      /identity) printf "$ok\nTransfer-Encoding: identity\n\n" ;;
      /short) printf "$ok\nContent-Length: 9\n\n" ;;
      /stalled) printf "$ok\nContent-Length: 9\n\n"; cat > /dev/null ;;
      /drain) printf 'HTTP/1.1 500\nContent-Length: 1\n\n'; sleep 1; echo drained > /shared/drain; echo ;;
      *) printf 'HTTP/1.1 500\n\n' ;;
    esac
