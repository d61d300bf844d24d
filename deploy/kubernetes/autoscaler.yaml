apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: tensorwire
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: tensorwire}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        # Small requests keep only the event loop busy, which is half of a pod's two CPUs.
        target: {type: Utilization, averageUtilization: 40}
