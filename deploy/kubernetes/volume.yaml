# Tables, stored plans and compiled kernels. The storage must give file locks across nodes.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: tensorwire-data
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 50Gi
