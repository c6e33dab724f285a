apiVersion: kind.x-k8s.io/v1alpha4
kind: Cluster
nodes:
  - role: control-plane
    extraMounts: # for loop devices that are made after the node starts
      - {hostPath: /dev, containerPath: /dev}
