# Standalone workers that share their connectors' partitions. Set the image and the addresses, and
# create the secret first:
#
#   kubectl create secret generic frazil --from-literal=api-user=USER:PASSWORD \
#     --from-literal=catalog-credential=CLIENT_ID:CLIENT_SECRET
#
# A change over REST reaches one replica only. Change connectors here instead, or make a cluster of
# the replicas with FRAZIL_GROUP_ID, as docs/deploy.md describes.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: frazil
spec:
  replicas: 2
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: frazil
  template:
    metadata:
      labels: *labels
    spec:
      # A Service named `connect` would add CONNECT_* variables, which are read as Kafka settings.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # The last commit gets 25 seconds.
      terminationGracePeriodSeconds: 30
      securityContext:
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: frazil
          image: frazil:0.1.0
          env:
            - name: FRAZIL_BOOTSTRAP_SERVERS
              value: kafka:9092
            - name: FRAZIL_LOG_FORMAT
              value: json
            # It stays below the volume's limit, beyond which the pod is evicted.
            - name: FRAZIL_DISK
              value: 8GiB
            - name: FRAZIL_API_USER
              valueFrom:
                secretKeyRef: {name: frazil, key: api-user}
            - name: FRAZIL_SECRET_ENV
              value: ^CATALOG_CREDENTIAL$
            - name: CATALOG_CREDENTIAL
              valueFrom:
                secretKeyRef: {name: frazil, key: catalog-credential}
            # Replicas need one catalog. The embedded one would give each its own tables.
            - name: FRAZIL_CONNECTORS
              value: |
                {"name": "orders", "config": {
                  "connector.class": "iceberg",
                  "topics": "orders",
                  "value.converter.schema.registry.url": "http://schema-registry:8081",
                  "iceberg.tables": "shop.orders",
                  "iceberg.catalog.type": "rest",
                  "iceberg.catalog.uri": "http://iceberg-catalog:8181",
                  "iceberg.catalog.credential": "${env:CATALOG_CREDENTIAL}"}}
          ports:
            - {name: api, containerPort: 8083}
          startupProbe:
            httpGet: {path: /health/live, port: api}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /health/live, port: api}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /health/ready, port: api}
            timeoutSeconds: 5
          # Frazil caps itself at three quarters of the memory limit.
          resources:
            requests: {cpu: "1", memory: 1Gi, ephemeral-storage: 10Gi}
            limits: {memory: 1Gi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/frazil}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: data
          emptyDir: {sizeLimit: 10Gi}
        - name: tmp
          emptyDir: {sizeLimit: 64Mi}
---
# It is headless, because each replica has its own status and metrics.
apiVersion: v1
kind: Service
metadata:
  name: frazil
  labels: &service-labels
    app.kubernetes.io/name: frazil
spec:
  clusterIP: None
  selector: *service-labels
  ports:
    - {name: api, port: 8083, targetPort: api}
