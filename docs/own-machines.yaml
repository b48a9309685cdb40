# A raywm cluster of your own Debian or Ubuntu machines. Set the addresses and `auth`, then, from raywm's checkout:
#   ray up docs/own-machines.yaml && raywm launch swimmer-es --cluster docs/own-machines.yaml
# `ray stop` below ends every Ray process of this user on those machines. See clusters.md.
cluster_name: raywm-own
auth_mode: token

provider:
  type: local
  head_ip: 192.0.2.10
  worker_ips: [192.0.2.11, 192.0.2.12]
auth:
  ssh_user: me
  ssh_private_key: ~/.ssh/raywm # Ray copies it to the head, so make one for this cluster alone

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

# With Ray's newer autoscaler, the workers of a `local` provider never join.
head_start_ray_commands:
  - ray stop
  - RAY_enable_autoscaler_v2=0 RAY_process_group_cleanup_enabled=1 ray start --head --port=6379 --metrics-export-port=8080 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - RAY_process_group_cleanup_enabled=1 ray start --address=$RAY_HEAD_IP:6379 --metrics-export-port=8080
