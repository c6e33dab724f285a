# A farm to try on Kind, with container sandboxes. Its Redis and S3 server keep nothing once their pods go.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: sandfarm
resources: [../base, stores.yaml]
images:
  - {name: sandfarm-control, newTag: local}
  - {name: sandfarm-worker, newTag: local}
  - {name: sandfarm-s3, newTag: local}
secretGenerator:
  - name: sandfarm
    envs: [secrets.env]
configMapGenerator:
  - name: sandfarm
    behavior: merge
    literals:
      - REDIS_SCHEME=redis
      - REDIS_ADDRESS=redis:6379
      - SANDFARM_OBJECT_STORE=s3://sandfarm/farm
      - SANDFARM_S3_ENDPOINT=http://s3:9000
      - AWS_ACCESS_KEY_ID=sandfarm
      - AWS_DEFAULT_REGION=us-east-1
      - SANDFARM_BACKEND=container
      - SANDFARM_PORT_DOMAIN=localhost
patches:
  - target: {kind: Deployment, name: worker}
    patch: |
      - {op: remove, path: /spec/template/spec/nodeSelector}
