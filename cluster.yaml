# A raywm cluster on AWS. Set ImageId below, then, from this folder:
#   ray up cluster.yaml && raywm launch swimmer-es --cluster cluster.yaml
# This file passes Ray's schema, but has never been run on a cloud. See docs/clusters.md.
cluster_name: raywm
auth_mode: token
max_workers: 18
upscaling_speed: 100 # a trial needs all its nodes at once
idle_timeout_minutes: 5

# Ray makes a security group that admits SSH and the cluster's own nodes, and nothing else.
provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false
auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head: # runs the trials' drivers and stores the runs; plays no episodes
    resources: {CPU: 0}
    node_config:
      InstanceType: m7a.xlarge # the cpu nodes' processor, so that all round alike
      # An Ubuntu image with NVIDIA's driver in your region, such as the current Deep Learning Base GPU AMI.
      # Ray's default image is Ubuntu 18.04, which is too old for torch.
      ImageId: &image ami-REPLACE-ME
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 300, VolumeType: gp3}}
  gpu: # learners and model servers. It offers no CPUs, so that rollouts never start or hold one
    min_workers: 0
    max_workers: 2
    resources: {CPU: 0, GPU: 1}
    node_config:
      InstanceType: g6.2xlarge
      ImageId: *image
  cpu: # rollouts. A reclaimed spot node costs only its jobs in flight
    min_workers: 0
    max_workers: 16
    resources: {CPU: 16}
    node_config:
      InstanceType: c7a.4xlarge
      ImageId: *image
      InstanceMarketOptions: {MarketType: spot}

# Every node gets this checkout, and installs it with the versions in constraints.txt.
file_mounts:
  ~/raywm-src/raywm: ./raywm
  ~/raywm-src/tune_configs: ./tune_configs
  ~/raywm-src/pyproject.toml: ./pyproject.toml
  ~/raywm-src/constraints.txt: ./constraints.txt
  ~/raywm-src/README.md: ./README.md
rsync_exclude: ["**/__pycache__"]

setup_commands:
  - sudo -n env DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300 update -qq
  - sudo -n env DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300 install -y -qq --no-install-recommends python3-venv libosmesa6
  - test -x ~/uv/bin/uv || (python3 -m venv ~/uv && ~/uv/bin/pip install --quiet uv==0.13.15)
  - test -x ~/raywm-env/bin/python || ~/uv/bin/uv venv --python 3.11.7 ~/raywm-env
  # Add the extras and packages that your environments need here. A node with no GPU gets torch without CUDA.
  - cd ~/raywm-src && ~/uv/bin/uv pip install --python ~/raywm-env --torch-backend auto --constraint constraints.txt --editable '.[box2d]' boto3
  - grep -q raywm-env ~/.bashrc || echo 'export PATH="$HOME/raywm-env/bin:$PATH"' >>~/.bashrc

head_setup_commands: []

# The dashboard stays on the head's loopback; `--cluster` and `ray dashboard` reach it through SSH.
head_start_ray_commands:
  - ray stop
  - ulimit -n 65536; RAY_enable_autoscaler_v2=0 RAY_process_group_cleanup_enabled=1 ray start --head --port=6379 --metrics-export-port=8080 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; RAY_process_group_cleanup_enabled=1 ray start --address=$RAY_HEAD_IP:6379 --metrics-export-port=8080
