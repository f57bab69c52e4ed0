# A cluster on AWS for Ray's launcher. Set the image, the region and the instance profiles, then:
#   ray up cluster/deploy/launcher.yaml
#   ray dashboard cluster/deploy/launcher.yaml    # a tunnel, for `ray job submit`
#   ray down cluster/deploy/launcher.yaml
cluster_name: steadytrack
auth_mode: token
max_workers: 24
idle_timeout_minutes: 3

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  image: registry.example/steadytrack:0.3.0
  container_name: steadytrack
  pull_before_run: true
  run_options: [--ulimit nofile=65536:65536]

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0} # No task runs on the driver's node or uses its memory.
    node_config:
      InstanceType: m6i.xlarge
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 256, VolumeType: gp3}}
      # Must be allowed to use the storage, start and stop instances, and pass the workers' role to them (iam:PassRole).
      IamInstanceProfile: {Name: steadytrack-head}
  cpu:
    min_workers: 0
    max_workers: 20
    resources: {} # The launcher detects them from the instance type.
    node_config:
      InstanceType: c6a.4xlarge
      InstanceMarketOptions: {MarketType: spot} # Preemption loses only the node's running items.
      BlockDeviceMappings: *disk
      # Must be allowed to read the input and write the output.
      IamInstanceProfile: &profile {Name: steadytrack-worker}
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {} # The launcher detects them from the instance type.
    node_config:
      InstanceType: g6.4xlarge
      BlockDeviceMappings: *disk
      IamInstanceProfile: *profile

# Empty, or the launcher's defaults would install packages over the image's.
setup_commands: []
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --object-manager-port=8076 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --object-manager-port=8076
