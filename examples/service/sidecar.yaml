# The proxy beside an application. As an init container that keeps running, it starts first and stops last.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: chat
spec:
  replicas: 2
  selector:
    matchLabels: { app: chat }
  template:
    metadata:
      labels: { app: chat }
    spec:
      # A service that is named convdoctor would otherwise set CONVDOCTOR_PORT to a URL.
      enableServiceLinks: false
      # This must cover the application's own shutdown, and then the proxy's --drain.
      terminationGracePeriodSeconds: 120
      initContainers:
        - name: convdoctor
          image: YOUR-REGISTRY/convdoctor:0.3.0
          restartPolicy: Always
          env:
            - name: CONVDOCTOR_UPSTREAM
              value: anthropic=https://api.anthropic.com openai=https://api.openai.com
            - name: CONVDOCTOR_LOG
              value: /dev/stdout
          ports:
            - { name: convdoctor, containerPort: 8400 }
          startupProbe:
            httpGet: { path: /_convdoctor/health, port: convdoctor }
            periodSeconds: 1
            failureThreshold: 30
          livenessProbe:
            httpGet: { path: /_convdoctor/health, port: convdoctor }
            timeoutSeconds: 5
          resources:
            requests: { cpu: 100m, memory: 128Mi }
            limits: { memory: 1Gi }
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
      containers:
        - name: chat
          image: YOUR-REGISTRY/chat:latest
          env:
            - { name: ANTHROPIC_BASE_URL, value: "http://127.0.0.1:8400/anthropic" }
            - { name: OPENAI_BASE_URL, value: "http://127.0.0.1:8400/openai/v1" }
