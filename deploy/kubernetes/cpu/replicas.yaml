apiVersion: apps/v1
kind: Deployment
metadata:
  name: antiphon
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: antiphon}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  # A first download, and then the start-up probe's ten minutes.
  progressDeadlineSeconds: 1200
  template:
    metadata:
      labels: {app.kubernetes.io/name: antiphon}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8000"}
    spec:
      # Otherwise the Service would set ANTIPHON_PORT to tcp://...
      enableServiceLinks: false
      automountServiceAccountToken: false
      # The preStop sleep, ANTIPHON_GRACE_SECONDS, and a margin.
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: antiphon}
      initContainers:
        # Downloads and checks here, where no probe is counting. With a full cache it needs no network.
        - name: pull
          image: antiphon
          args: [pull]
          # A pod gets cores of its own only if every container has limits.
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {cpu: "1", memory: 2Gi}
          envFrom: &settings
            - configMapRef: {name: antiphon}
            - secretRef: {name: antiphon}
          securityContext: &confined
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts: &folders
            - {name: models, mountPath: /models}
            - {name: cache, mountPath: /cache}
      containers:
        - name: antiphon
          image: antiphon
          args: [serve]
          envFrom: *settings
          securityContext: *confined
          volumeMounts: *folders
          ports:
            - {name: http, containerPort: 8000}
          resources:
            # It starts a thread for each core of its limit. Whole, equal numbers let a node give it cores of its own.
            # The memory allows for the default limits: 1 GiB of models, 2 of requests, and 2 of files being decoded.
            requests: {cpu: "2", memory: 6Gi}
            limits: {cpu: "2", memory: 6Gi}
          startupProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
          lifecycle:
            # An idle replica exits at once, so the Service must forget it first.
            preStop:
              exec: {command: [sleep, "5"]}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: antiphon-models}
        - name: cache
          emptyDir: {}
