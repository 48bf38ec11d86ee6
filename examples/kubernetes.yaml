# An elastic job of four workers as an indexed Job, one to a pod. A pod that fails is replaced, and the new one takes
# its rank. The store has a pod of its own, so that it outlives pod 0. Put your image and program below, then:
#
#   kubectl create secret generic trainer --from-literal=token="$(openssl rand -hex 16)"
#   kubectl apply -f kubernetes.yaml
#
# The store runs until `kubectl delete -f kubernetes.yaml`.
apiVersion: v1
kind: Service
metadata:
  name: trainer-store
spec:
  selector:
    app: trainer-store
  ports:
    - port: 29500
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: trainer-store
spec:
  replicas: 1
  strategy:
    type: Recreate  # Never two stores at once.
  selector:
    matchLabels:
      app: trainer-store
  template:
    metadata:
      labels:
        app: trainer-store
    spec:
      containers:
        - name: store
          image: your-image
          command: ["rollcall", "store", "serve", "--listen", "0.0.0.0:29500"]
          env:
            - name: ROLLCALL_TOKEN
              valueFrom:
                secretKeyRef:
                  name: trainer
                  key: token
---
apiVersion: batch/v1
kind: Job
metadata:
  name: trainer
spec:
  completionMode: Indexed  # Each pod finds its rank in JOB_COMPLETION_INDEX.
  completions: 4
  parallelism: 4
  backoffLimitPerIndex: 3  # Each rank is restarted up to 3 times,
  maxFailedIndexes: 0  # and one that has used those up ends the Job.
  template:
    spec:
      restartPolicy: Never  # backoffLimitPerIndex requires it.
      containers:
        - name: worker
          image: your-image
          command: ["/app/hello"]
          env:
            - name: ROLLCALL_ELASTIC
              value: "1"
            - name: ROLLCALL_WORLD_SIZE
              value: "4"  # The same as completions and parallelism.
            - name: ROLLCALL_MASTER
              value: "tcp://trainer-store:29500?hosted=true"
            - name: ROLLCALL_REJOIN_TIMEOUT
              value: "10m"  # Kubernetes may pause for minutes before it replaces a pod.
            - name: ROLLCALL_TOKEN
              valueFrom:
                secretKeyRef:
                  name: trainer
                  key: token
