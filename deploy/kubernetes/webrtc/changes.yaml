apiVersion: apps/v1
kind: Deployment
metadata:
  name: antiphon
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: antiphon}
  # The port allows one replica on a node, so a new one takes the node of the one that it replaces.
  strategy:
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
  template:
    spec:
      containers:
        - name: antiphon
          ports:
            # A call's media must reach the pod that answered it, so it passes no Service.
            - {name: webrtc, containerPort: 8001, hostPort: 8001, protocol: UDP}
          env:
            - {name: ANTIPHON_WEBRTC_PORT, value: "8001"}
            - name: ANTIPHON_PUBLIC_ADDRESS
              valueFrom: {fieldRef: {fieldPath: status.hostIP}}
            - name: ANTIPHON_REPLICA
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
