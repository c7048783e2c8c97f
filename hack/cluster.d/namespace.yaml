# The namespace admits only restricted pods. There is no provisioner, so each claim has its volume here.
apiVersion: v1
kind: Namespace
metadata:
  name: harrow
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: data}
spec:
  capacity: {storage: 100Gi}
  accessModes: [ReadWriteOnce, ReadWriteMany]
  hostPath: {path: $STATE/volumes/data}
  claimRef: {namespace: harrow, name: harrow-data}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: frames}
spec:
  capacity: {storage: 100Gi}
  accessModes: [ReadWriteMany]
  hostPath: {path: $STATE/volumes/frames}
  claimRef: {namespace: harrow, name: frames}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: frames, namespace: harrow}
spec:
  accessModes: [ReadWriteMany]
  resources: {requests: {storage: 1Gi}}
