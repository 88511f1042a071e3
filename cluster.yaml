# A Ray cluster on AWS: a CPU head, and up to four GPU workers that start when there is work.
# Replace each CHANGE_ME first; docs/clusters.md says what they are. No node has a public address,
# so reach the head through your VPN or bastion.
cluster_name: mmtlab
max_workers: 4
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  use_internal_ips: true
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # it plans, scores and tracks; no training or actor is placed here
    node_config:
      InstanceType: m6i.2xlarge
      ImageId: &image ami-CHANGE_ME
      NetworkInterfaces: &private
        - DeviceIndex: 0
          AssociatePublicIpAddress: false
          SubnetId: subnet-CHANGE_ME
          Groups: [sg-CHANGE_ME]
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, Encrypted: true}}
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g6e.2xlarge
      ImageId: *image
      NetworkInterfaces: *private
      BlockDeviceMappings: *disk

file_mounts:
  ~/.ray/auth_token: ~/.ray/auth_token
  ~/mmtlab/pyproject.toml: ./pyproject.toml
  ~/mmtlab/README.md: ./README.md
  ~/mmtlab/constraints.txt: ./constraints.txt
  ~/mmtlab/platform: ./platform

# The head copies this to each new worker. A node whose Ray differs from the head's cannot join.
cluster_synced_files: [~/head-versions.txt]

setup_commands:
  # Triton builds its GPU kernels with gcc and Python.h.
  - sudo apt-get update -q && sudo apt-get -o DPkg::Lock::Timeout=600 install -qy nfs-common python3.14-venv python3.14-dev build-essential
  - sudo mkdir -p /mnt/shared
  - mountpoint -q /mnt/shared || sudo mount -t nfs4 fs-CHANGE_ME.efs.us-west-2.amazonaws.com:/ /mnt/shared
  - sudo chown ubuntu /mnt/shared && mkdir -p /mnt/shared/data && ln -sfn /mnt/shared/data ~/data
  - python3.14 -m venv ~/venv
  - grep -q venv/bin ~/.bashrc || echo 'export PATH=~/venv/bin:$PATH RAY_AUTH_MODE=token HF_HOME=/mnt/shared/huggingface' >> ~/.bashrc

head_setup_commands:
  - ~/venv/bin/pip install -q -c ~/mmtlab/constraints.txt ~/mmtlab boto3
  - ~/venv/bin/pip freeze --all --exclude mmtlab > ~/head-versions.txt
  - &wordnet ~/venv/bin/python -m nltk.downloader --exit-on-error wordnet omw-1.4

worker_setup_commands:
  - ~/venv/bin/pip install -q --no-deps -r ~/head-versions.txt ~/mmtlab
  - *wordnet

head_start_ray_commands:
  - ray stop
  # Only the driver, which runs on the head, talks to MLflow, so it listens on loopback.
  - >-
    curl -s 127.0.0.1:5000/health || (MLFLOW_DISABLE_TELEMETRY=true nohup mlflow server --host 127.0.0.1 --port 5000
    --backend-store-uri sqlite:///$HOME/mlflow.db --artifacts-destination /mnt/shared/mlartifacts > ~/mlflow.log 2>&1 &)
  - >-
    ulimit -n 65536; RAY_AUTH_MODE=token MMTLAB_WORKSPACE=/mnt/shared/workspace MLFLOW_TRACKING_URI=http://127.0.0.1:5000
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; RAY_AUTH_MODE=token ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
