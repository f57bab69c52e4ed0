# Submits the nightly evaluation to a Ray cluster that is already running. This has never run on Kubernetes.
# Set the image, the head's service, the secret that holds its token, the suite and the output, then:
#   kubectl apply -f nightly-cronjob.yaml
# The job's driver runs on the head, so a --webhook-file is a secret mounted there, not here.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: steadytrack-nightly
spec:
  schedule: "0 3 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid # This pod waits for the job, so runs never overlap.
  startingDeadlineSeconds: 3600
  failedJobsHistoryLimit: 7
  jobTemplate:
    spec:
      backoffLimit: 0 # A retry could overlap the first attempt, and would report a regression twice.
      activeDeadlineSeconds: 10800 # Must exceed the suite's deadline_minutes, which ends the job itself.
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: submit
              image: registry.example/steadytrack:0.3.0
              command:
                - ray
                - job
                - submit
                - --address=http://steadytrack-head-svc:8265
                - --
                - steadytrack
                - nightly
                - --input=s3://my-bucket/suite/suite.toml?region=us-west-2
                - --output=s3://my-bucket/nightly?region=us-west-2
              env:
                - {name: RAY_AUTH_MODE, value: token}
                - name: RAY_AUTH_TOKEN
                  valueFrom:
                    secretKeyRef: {name: steadytrack-ray-token, key: auth_token}
              resources:
                requests: {cpu: 100m, memory: 512Mi}
                limits: {memory: 1Gi}
