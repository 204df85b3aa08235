apiVersion: apps/v1
kind: Deployment
metadata:
  name: antiphon
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: antiphon}
  # A new pod takes the card of the one that it replaces, so a rollout needs no spare.
  strategy:
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
  # An hour to download or check 70 GB, and then the start-up probe's half hour.
  progressDeadlineSeconds: 5400
  template:
    spec:
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: antiphon
          resources:
            requests: {cpu: "8", memory: 32Gi}
            limits: {cpu: "8", memory: 32Gi, nvidia.com/gpu: 1}
          # Half an hour to read 70 GB.
          startupProbe: {failureThreshold: 900}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: antiphon-models
spec:
  resources:
    requests: {storage: 100Gi}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: antiphon
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: antiphon}
  maxReplicas: 8
  metrics:
    - type: Pods
      pods:
        metric: {name: antiphon_calls}
        target: {type: AverageValue, averageValue: "24"}
