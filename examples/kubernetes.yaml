# Four workers as an indexed Job, one to a pod. Put your image and program below, then:
#
#   kubectl create secret generic trainer --from-literal=token="$(openssl rand -hex 16)"
#   kubectl apply -f kubernetes.yaml
apiVersion: v1
kind: Service
metadata:
  name: trainer
spec:
  clusterIP: None  # Headless: pod 0 gets the name trainer-0.trainer.
  publishNotReadyAddresses: true
  selector:
    job-name: trainer
---
apiVersion: batch/v1
kind: Job
metadata:
  name: trainer
spec:
  completionMode: Indexed  # Each pod finds its rank in JOB_COMPLETION_INDEX.
  completions: 4
  parallelism: 4
  backoffLimit: 0  # A replaced pod cannot enter a job that has started.
  template:
    spec:
      subdomain: trainer
      restartPolicy: Never
      containers:
        - name: worker
          image: your-image
          command: ["/app/hello"]
          env:
            - name: ROLLCALL_WORLD_SIZE
              value: "4"  # The same as completions and parallelism.
            - name: ROLLCALL_MASTER
              value: trainer-0.trainer:29500
            - name: ROLLCALL_TOKEN
              valueFrom:
                secretKeyRef:
                  name: trainer
                  key: token
