# The CPU's replicas, each taking WebRTC on its node's address: kubectl apply -k deploy/kubernetes/webrtc
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../cpu]
patches:
  - path: changes.yaml
