# A cluster that KubeRay creates for one job, autoscales, and deletes afterwards.
# Set the image, the bucket and its region, create the secret, then: kubectl apply -f rayjob.yaml
#   kubectl create secret generic steadytrack-storage \
#     --from-literal=AWS_ACCESS_KEY_ID=... --from-literal=AWS_SECRET_ACCESS_KEY=...
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: steadytrack-stabilize
spec:
  # Add `--gpus-per-task 0.0625` to process the clips on the GPU workers instead of the CPU workers.
  entrypoint: >-
    steadytrack stabilize
    --input 's3://my-bucket/clips?region=us-west-2'
    --output 's3://my-bucket/steady?region=us-west-2'
  # A retry, on a new cluster, processes only missing and failed items. One failed clip triggers it.
  backoffLimit: 1
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 600
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
      idleTimeoutSeconds: 120
    headGroupSpec:
      rayStartParams:
        num-cpus: "0" # No task runs on the driver's node or uses its memory.
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: head
              image: &image registry.example/steadytrack:0.3.0
              envFrom: &storage
                - secretRef:
                    name: steadytrack-storage
              resources:
                requests: &head {cpu: "2", memory: 8Gi}
                limits: *head
    workerGroupSpecs:
      - groupName: cpu
        replicas: 1
        minReplicas: 0
        maxReplicas: 20
        rayStartParams: {}
        template:
          spec:
            restartPolicy: Never
            containers:
              - name: worker
                image: *image
                envFrom: *storage
                resources:
                  # Scratch space holds a source and a result for each CPU.
                  requests: &cpu {cpu: "16", memory: 32Gi, ephemeral-storage: 100Gi}
                  limits: *cpu
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            restartPolicy: Never
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: worker
                image: *image
                envFrom: *storage
                resources:
                  requests: &gpu {cpu: "16", memory: 56Gi, ephemeral-storage: 100Gi, nvidia.com/gpu: "1"}
                  limits: *gpu
