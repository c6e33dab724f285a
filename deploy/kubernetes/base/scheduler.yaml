apiVersion: apps/v1
kind: Deployment
metadata:
  name: scheduler
spec:
  replicas: 2 # One leads.
  selector:
    matchLabels: {app.kubernetes.io/name: sandfarm, app.kubernetes.io/component: scheduler}
  template:
    metadata:
      labels: {app.kubernetes.io/name: sandfarm, app.kubernetes.io/component: scheduler}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/component: scheduler}
      containers:
        - name: scheduler
          image: sandfarm-control
          args: [sandfarm, serve, scheduler]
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
          resources:
            requests: {cpu: 100m, memory: 128Mi}
          readinessProbe:
            exec: {command: [healthcheck.py, scheduler]}
            periodSeconds: 20
            timeoutSeconds: 30
