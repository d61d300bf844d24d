apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: tensorwire

resources:
  - ../kubernetes

images:
  - name: tensorwire  # The newName in ../kubernetes.
    newTag: 0.3.0-gpu

configMapGenerator:
  - name: tensorwire-settings
    behavior: merge
    literals:
      # With cuda, a pod that finds no GPU fails, and small requests use the GPU too.
      - TENSORWIRE_DEVICE=auto

patches:
  - path: deployment.yaml
  # The CPU says nothing about a GPU's load, so the number of replicas is yours to set.
  - patch: |
      $patch: delete
      apiVersion: autoscaling/v2
      kind: HorizontalPodAutoscaler
      metadata: {name: tensorwire}
