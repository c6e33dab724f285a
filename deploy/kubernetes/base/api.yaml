apiVersion: apps/v1
kind: Deployment
metadata:
  name: api
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: sandfarm, app.kubernetes.io/component: api}
  template:
    metadata:
      labels: {app.kubernetes.io/name: sandfarm, app.kubernetes.io/component: api}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 40
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/component: api}
      containers:
        - name: api
          image: sandfarm-control
          args: [sandfarm, serve, api]
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          envFrom:
            - configMapRef: {name: sandfarm}
          env:
            - name: REDIS_PASSWORD
              valueFrom: {secretKeyRef: {name: sandfarm, key: REDIS_PASSWORD}}
            - name: SANDFARM_REDIS_URL
              value: $(REDIS_SCHEME)://:$(REDIS_PASSWORD)@$(REDIS_ADDRESS)/0
            - name: AWS_SECRET_ACCESS_KEY
              valueFrom: {secretKeyRef: {name: sandfarm, key: S3_PASSWORD, optional: true}}
            - name: SANDFARM_SIGNING_KEY
              valueFrom: {secretKeyRef: {name: sandfarm, key: SANDFARM_SIGNING_KEY}}
            - name: SANDFARM_PUBLIC_KEY
              valueFrom: {secretKeyRef: {name: sandfarm, key: SANDFARM_PUBLIC_KEY}}
            - name: SANDFARM_OPERATOR_KEY
              valueFrom: {secretKeyRef: {name: sandfarm, key: SANDFARM_OPERATOR_KEY}}
            - name: SANDFARM_SECRETS_KEY
              valueFrom: {secretKeyRef: {name: sandfarm, key: SANDFARM_SECRETS_KEY}}
            - name: SANDFARM_METRICS_TOKEN
              valueFrom: {secretKeyRef: {name: sandfarm, key: SANDFARM_METRICS_TOKEN}}
            - name: SANDFARM_API_LISTEN
              value: 0.0.0.0:8700
          ports:
            - {name: http, containerPort: 8700}
          resources:
            requests: {cpu: 250m, memory: 512Mi}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          livenessProbe: # not /readyz: a restart does not bring Redis back
            httpGet: {path: /healthz, port: http}
            initialDelaySeconds: 60
            timeoutSeconds: 5
          lifecycle:
            preStop: # Requests still arrive until every proxy has heard that the pod is going.
              exec: {command: [sleep, "5"]}
---
apiVersion: v1
kind: Service
metadata:
  name: api
spec:
  selector: {app.kubernetes.io/name: sandfarm, app.kubernetes.io/component: api}
  ports:
    - {name: http, port: 8700, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: api
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: sandfarm, app.kubernetes.io/component: api}
