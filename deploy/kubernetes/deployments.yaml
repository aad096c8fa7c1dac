# Each role, with what differs between them. pod.yaml has the rest.
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: freshet-ingest }
spec:
  replicas: 2 # one reads the binlog, and one stands by
  selector:
    matchLabels: { app.kubernetes.io/component: ingest }
  template:
    metadata:
      labels: { app.kubernetes.io/component: ingest }
    spec:
      containers:
        - name: freshet
          args: [run, --roles, ingest, --log-json]
          resources:
            requests: { cpu: 500m, memory: 128Mi }
            limits: { memory: 512Mi }
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: freshet-projector }
spec:
  replicas: 2 # up to one for each shard
  selector:
    matchLabels: { app.kubernetes.io/component: projector }
  template:
    metadata:
      labels: { app.kubernetes.io/component: projector }
    spec:
      containers:
        - name: freshet
          args: [run, --roles, projector, --log-json]
          resources:
            requests: { cpu: 250m, memory: 128Mi }
            limits: { memory: 512Mi }
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: freshet-api }
spec:
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/component: api }
  template:
    metadata:
      labels: { app.kubernetes.io/component: api }
    spec:
      containers:
        - name: freshet
          args: [run, --roles, api, --log-json]
          resources:
            requests: { cpu: 500m, memory: 256Mi }
            limits: { memory: 3Gi } # 350 MB, twice memory_mb, and up to 160 KB for each of the 16,384 connections that it accepts
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: freshet-repair }
spec:
  replicas: 1
  selector:
    matchLabels: { app.kubernetes.io/component: repair }
  template:
    metadata:
      labels: { app.kubernetes.io/component: repair }
    spec:
      containers:
        - name: freshet
          args: [run, --roles, repair, --log-json]
          resources:
            requests: { cpu: 100m, memory: 128Mi }
            limits: { memory: 512Mi }
