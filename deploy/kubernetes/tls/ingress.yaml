apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: api
  annotations:
    cert-manager.io/cluster-issuer: sandfarm # Without cert-manager, make the Secret yourself.
    traefik.ingress.kubernetes.io/router.entrypoints: websecure
    traefik.ingress.kubernetes.io/router.tls: "true"
spec:
  tls:
    - hosts: [api-domain, "*.port-domain"]
      secretName: sandfarm-tls
  rules:
    - host: api-domain
      http: &api
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: api, port: {name: http}}
    - host: "*.port-domain"
      http: *api
