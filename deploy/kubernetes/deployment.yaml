apiVersion: apps/v1
kind: Deployment
metadata:
  name: tensorwire
spec:
  # The autoscaler owns the number of replicas.
  selector:
    matchLabels:
      app.kubernetes.io/name: tensorwire
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: tensorwire
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false  # A Service's variables would share the settings' prefix.
      terminationGracePeriodSeconds: 110
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: tensorwire
      containers:
        - name: tensorwire
          image: tensorwire
          ports:
            - {name: http, containerPort: 8000}
          envFrom:
            - configMapRef: {name: tensorwire-settings}
          env:
            - {name: TENSORWIRE_API_KEYS_FILE, value: /keys/api_keys}
            - {name: TENSORWIRE_ADMIN_KEYS_FILE, value: /keys/admin_keys}
            - name: TENSORWIRE_METRICS_KEYS  # A variable, since a file could not be optional.
              valueFrom:
                secretKeyRef: {name: tensorwire-keys, key: metrics_keys, optional: true}
          # The server takes its threads and its memory budget from the limits.
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {cpu: "2", memory: 4Gi}
          startupProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 3
            timeoutSeconds: 3
            failureThreshold: 3
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: keys, mountPath: /keys, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: tensorwire-data}
        - name: keys
          secret: {secretName: tensorwire-keys, defaultMode: 0440}
        - name: tmp
          emptyDir: {sizeLimit: 256Mi}
