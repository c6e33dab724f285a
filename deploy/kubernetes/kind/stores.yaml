apiVersion: apps/v1
kind: Deployment
metadata:
  name: redis
spec:
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: sandfarm, app.kubernetes.io/component: redis}
  template:
    metadata:
      labels: {app.kubernetes.io/name: sandfarm, app.kubernetes.io/component: redis}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      containers:
        - name: redis
          image: redis:7-bookworm
          args: [--requirepass, $(REDIS_PASSWORD), --appendonly, "yes", --maxmemory, 1gb, --maxmemory-policy, noeviction]
          env:
            - name: REDIS_PASSWORD
              valueFrom: {secretKeyRef: {name: sandfarm, key: REDIS_PASSWORD}}
          readinessProbe:
            tcpSocket: {port: 6379}
          volumeMounts:
            - {name: data, mountPath: /data}
      volumes:
        - {name: data, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: redis
spec:
  selector: {app.kubernetes.io/name: sandfarm, app.kubernetes.io/component: redis}
  ports:
    - port: 6379
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: s3
spec:
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: sandfarm, app.kubernetes.io/component: s3}
  template:
    metadata:
      labels: {app.kubernetes.io/name: sandfarm, app.kubernetes.io/component: s3}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      containers:
        - name: s3
          image: sandfarm-s3
          args: [sh, -c, "mkdir -p /data/sandfarm && exec minio server --quiet --address :9000 /data"]
          env:
            - {name: MINIO_BROWSER, value: "off"}
            - {name: MINIO_UPDATE, value: "off"}
            - {name: MINIO_ROOT_USER, value: sandfarm}
            - name: MINIO_ROOT_PASSWORD
              valueFrom: {secretKeyRef: {name: sandfarm, key: S3_PASSWORD}}
          readinessProbe:
            httpGet: {path: /minio/health/cluster, port: 9000}
          volumeMounts:
            - {name: data, mountPath: /data}
      volumes:
        - {name: data, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: s3
spec:
  selector: {app.kubernetes.io/name: sandfarm, app.kubernetes.io/component: s3}
  ports:
    - port: 9000
