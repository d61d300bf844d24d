apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tensorwire
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: tensorwire
  # There is no egress rule, since the server opens no connection.
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector: {}
        - namespaceSelector:
            matchLabels:
              tensorwire-access: "true"
      ports:
        - {port: http, protocol: TCP}
