# Objects that each need one further down.
apiVersion: example.com/v1
kind: Widget
metadata: {name: first, namespace: shop}
spec:
  size: 1
---
apiVersion: v1
kind: Pod
metadata: {name: worker, namespace: shop}
spec:
  serviceAccountName: worker
  priorityClassName: urgent
  containers:
    - name: main
      image: lab.example/busybox:1
      resources:
        requests: {cpu: 0.5}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: worker, namespace: shop}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: urgent}
value: 1000
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
            spec:
              type: object
              properties: {size: {type: integer}}
---
apiVersion: v1
kind: Namespace
metadata: {name: shop}
