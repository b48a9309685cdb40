# A raywm cluster on Kubernetes with KubeRay 1.6 or later. Set the image, then: kubectl apply -f kuberay.yaml
# It has never been run on Kubernetes. See docs/clusters.md.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: raywm
  namespace: default
spec:
  rayVersion: "2.61.0"
  authOptions: {mode: token} # Ray does not start without a token. KubeRay makes one, in the Secret `raywm`.
  enableInTreeAutoscaling: true
  autoscalerOptions: {version: v2, idleTimeoutSeconds: 300}
  headGroupSpec:
    rayStartParams: {num-cpus: "0"} # The head runs the trials' drivers, and plays no episodes.
    template:
      spec:
        containers:
          - name: ray
            image: &image REPLACE-ME # rayproject/ray:2.61.0-py311, with raywm installed in it.
            env:
              # The autoscaler does not say how far it grows, so these repeat the sums of the groups below.
              - {name: RAYWM_MAX_CPUS, value: "256"}
              - {name: RAYWM_MAX_GPUS, value: "2"}
              - &cleanup {name: RAY_process_group_cleanup_enabled, value: "1"}
            resources:
              limits: {cpu: "4", memory: 16Gi}
  workerGroupSpecs:
    - groupName: cpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 16
      rayStartParams: {}
      template:
        spec:
          containers:
            - name: ray
              image: *image
              env: [*cleanup]
              resources:
                limits: {cpu: "16", memory: 32Gi}
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 2
      rayStartParams: {num-cpus: "0"} # Rollouts then never start or hold a GPU pod.
      template:
        spec:
          containers:
            - name: ray
              image: *image
              env: [*cleanup]
              resources:
                limits: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "1"}
