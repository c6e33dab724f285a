# An Ingress with TLS, for the overlay's API_DOMAIN and for every name under its SANDFARM_PORT_DOMAIN.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [ingress.yaml]
replacements:
  - source: {kind: ConfigMap, name: sandfarm, fieldPath: data.API_DOMAIN}
    targets:
      - select: {kind: Ingress}
        fieldPaths: [spec.tls.0.hosts.0, spec.rules.0.host]
  - source: {kind: ConfigMap, name: sandfarm, fieldPath: data.SANDFARM_PORT_DOMAIN}
    targets:
      - select: {kind: Ingress}
        fieldPaths: [spec.tls.0.hosts.1, spec.rules.1.host]
        options: {delimiter: ., index: 1}
