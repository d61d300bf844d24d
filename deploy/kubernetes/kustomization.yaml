apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: tensorwire

labels:
  - pairs:
      app.kubernetes.io/name: tensorwire
    includeSelectors: false

resources:
  - namespace.yaml
  - volume.yaml
  - deployment.yaml
  - service.yaml
  - autoscaler.yaml
  - disruption-budget.yaml
  - network-policy.yaml

images:
  - name: tensorwire
    newName: tensorwire  # Where you pushed it.
    newTag: 0.3.0

configMapGenerator:
  - name: tensorwire-settings
    literals:
      # Time for the Service to stop sending, then for queue_timeout and compute_timeout.
      # terminationGracePeriodSeconds must exceed their sum.
      - TENSORWIRE_DRAIN_DELAY=10
      - TENSORWIRE_SHUTDOWN_TIMEOUT=95
