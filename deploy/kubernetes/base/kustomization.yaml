# The three roles. An overlay adds the Secret `sandfarm`, the images' names and the object store: see ../kind.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: sandfarm
resources: [namespace.yaml, api.yaml, scheduler.yaml, worker.yaml]
configMapGenerator:
  - name: sandfarm
    literals: [SANDFARM_LOG_FORMAT=json]
