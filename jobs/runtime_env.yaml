# For `ray job submit --runtime-env jobs/runtime_env.yaml`, from the top of the repository.
# Only the code and the settings files are uploaded. The cluster must have mmtlab's dependencies.
working_dir: .
# Ray matches the folder itself as ".", so that must be let in too.
excludes: ["/*", "!/.", "!/platform", "!/jobs", "!/search_spaces", "__pycache__", "*.egg-info"]
env_vars:
  PYTHONPATH: platform
