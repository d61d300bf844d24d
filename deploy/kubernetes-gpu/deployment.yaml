apiVersion: apps/v1
kind: Deployment
metadata:
  name: tensorwire
spec:
  replicas: 2
  # A new pod could wait for ever for a GPU that the old one holds.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  template:
    spec:
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: tensorwire
          resources:
            requests: {cpu: "4", memory: 16Gi}
            limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: 1}
