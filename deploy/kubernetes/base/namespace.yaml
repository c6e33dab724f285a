apiVersion: v1
kind: Namespace
metadata:
  name: sandfarm
  labels:
    pod-security.kubernetes.io/enforce: privileged # for the workers
