# Frazil in the pod of a broker. The one-node broker only stands in for yours: copy the `frazil`
# container and its volumes. Set the image and the addresses, and create the secret first:
#
#   kubectl create secret generic frazil --from-literal=api-user=USER:PASSWORD \
#     --from-literal=catalog-credential=CLIENT_ID:CLIENT_SECRET
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: kafka
spec:
  serviceName: kafka
  replicas: 1
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: kafka
  template:
    metadata:
      labels: *labels
    spec:
      # A Service named `connect` would add CONNECT_* variables, which are read as Kafka settings.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 90
      securityContext:
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: kafka
          image: apache/kafka:4.1.0
          env:
            - {name: KAFKA_NODE_ID, value: "1"}
            - {name: KAFKA_PROCESS_ROLES, value: "broker,controller"}
            - {name: KAFKA_LISTENERS, value: "PLAINTEXT://:9092,CONTROLLER://localhost:9093"}
            - {name: KAFKA_ADVERTISED_LISTENERS, value: "PLAINTEXT://kafka-0.kafka:9092"}
            - {name: KAFKA_CONTROLLER_LISTENER_NAMES, value: CONTROLLER}
            - {name: KAFKA_CONTROLLER_QUORUM_VOTERS, value: "1@localhost:9093"}
            - {name: KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR, value: "1"}
            - {name: KAFKA_LOG_DIRS, value: /var/lib/kafka/data/log}
          ports:
            - {name: kafka, containerPort: 9092}
          readinessProbe:
            tcpSocket: {port: kafka}
          # The broker outlives Frazil's last commit, which gets 25 seconds.
          lifecycle:
            preStop:
              exec: {command: [sleep, "25"]}
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 2Gi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: kafka, mountPath: /var/lib/kafka/data}

        - name: frazil
          image: frazil:0.1.0
          env:
            - name: FRAZIL_BOOTSTRAP_SERVERS
              value: localhost:9092
            - name: FRAZIL_LOG_FORMAT
              value: json
            - name: FRAZIL_API_USER
              valueFrom:
                secretKeyRef: {name: frazil, key: api-user}
            - name: FRAZIL_SECRET_ENV
              value: ^CATALOG_CREDENTIAL$
            - name: CATALOG_CREDENTIAL
              valueFrom:
                secretKeyRef: {name: frazil, key: catalog-credential}
            # The sidecars of several brokers share this connector's partitions, and so its catalog.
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
          # There is no readiness probe: it would take the broker out of its Services too.
          livenessProbe:
            httpGet: {path: /health/live, port: api}
            initialDelaySeconds: 30
            timeoutSeconds: 5
            failureThreshold: 6
          # A backlog must not starve the broker. Frazil caps itself at three quarters of the memory.
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {cpu: "1", memory: 512Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: frazil, mountPath: /var/lib/frazil}
            - {name: frazil-tmp, mountPath: /tmp}
      volumes:
        - name: frazil-tmp
          emptyDir: {sizeLimit: 64Mi}
  volumeClaimTemplates:
    - metadata: {name: kafka}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 50Gi}
    - metadata: {name: frazil}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: kafka
spec:
  clusterIP: None
  # The broker keeps its name while the sidecar restarts.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: kafka
  ports:
    - {name: kafka, port: 9092, targetPort: kafka}
    - {name: api, port: 8083, targetPort: api}
