# Not a DaemonSet: `kubectl drain` leaves those pods running, and an autoscaler takes a node that has only them for empty.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
spec:
  # No `replicas`: each `kubectl apply` would undo the scaling, and stop all the other workers at once.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  minReadySeconds: 15
  progressDeadlineSeconds: 4500
  selector:
    matchLabels: {app.kubernetes.io/name: sandfarm, app.kubernetes.io/component: worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: sandfarm, app.kubernetes.io/component: worker}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      nodeSelector: {sandfarm/kvm: "true"}
      tolerations:
        - {key: sandfarm/worker, operator: Exists, effect: NoSchedule}
        - {key: node.kubernetes.io/disk-pressure, operator: Exists} # It guards its disk itself.
      priorityClassName: system-node-critical # The kubelet would evict any other without time to move its sandboxes.
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app.kubernetes.io/component: worker}
      hostPID: true # With this and the node's cgroups, sandboxes outlive a container that is killed.
      terminationGracePeriodSeconds: 3600 # It ends as soon as its sandboxes have left.
      containers:
        - name: worker
          image: sandfarm-worker
          args: [sandfarm, serve, worker]
          securityContext: {privileged: true}
          envFrom:
            - configMapRef: {name: sandfarm}
          env:
            - name: REDIS_PASSWORD
              valueFrom: {secretKeyRef: {name: sandfarm, key: REDIS_PASSWORD}}
            - name: SANDFARM_REDIS_URL
              value: $(REDIS_SCHEME)://:$(REDIS_PASSWORD)@$(REDIS_ADDRESS)/0
            - name: AWS_SECRET_ACCESS_KEY
              valueFrom: {secretKeyRef: {name: sandfarm, key: S3_PASSWORD, optional: true}}
            - name: SANDFARM_PUBLIC_KEY
              valueFrom: {secretKeyRef: {name: sandfarm, key: SANDFARM_PUBLIC_KEY}}
            - name: SANDFARM_SECRETS_KEY
              valueFrom: {secretKeyRef: {name: sandfarm, key: SANDFARM_SECRETS_KEY}}
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - name: SANDFARM_GATEWAY_LISTEN
              value: $(POD_IP):8701
          ports:
            - {name: gateway, containerPort: 8701}
          resources: # Sandboxes are in cgroups of their own, which the kubelet does not count.
            requests: {cpu: 500m, memory: 512Mi}
          readinessProbe:
            exec: {command: [healthcheck.py, worker]}
            periodSeconds: 20
            timeoutSeconds: 30
          volumeMounts:
            - {name: state, mountPath: /var/lib/sandfarm}
            - {name: cgroups, mountPath: /sys/fs/cgroup}
            - {name: devices, mountPath: /dev}
      volumes:
        - name: state
          hostPath: {path: /var/lib/sandfarm, type: DirectoryOrCreate}
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup}
        - name: devices # for FUSE, and for loop devices that are made after the pod starts
          hostPath: {path: /dev}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: gateways
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/component: worker}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/component: api}
      ports:
        - port: gateway
---
apiVersion: v1
kind: ResourceQuota # Some clusters admit critical pods only where a quota names them.
metadata:
  name: workers
spec:
  hard: {pods: "10000"}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical]}
