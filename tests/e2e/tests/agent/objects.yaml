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
