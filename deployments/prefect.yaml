# Deploys the flows of the installed mfrec package to a work pool. See docs/operations.md.
# The schedules are the ones below: refresh_cron, update_cron and timezone in the settings file do not apply.
#
#   export MFREC_CONFIG=/srv/mfrec/mfrec.toml
#   prefect work-pool create mfrec --type process
#   prefect --no-prompt deploy --all --prefect-file deployments/prefect.yaml
#   prefect worker start --pool mfrec --limit 4
name: mfrec

# There is no code to fetch: the worker imports the package. This step only keeps Prefect from adding its own.
pull:
  - prefect.deployments.steps.set_working_directory:
      directory: /

definitions:
  common: &common
    work_pool:
      name: mfrec
    parameters:
      config: "{{ $MFREC_CONFIG }}"

deployments:
  - <<: *common
    name: refresh
    entrypoint: mfrec.flows.refresh
    schedules:
      - cron: "0 2 * * *"
        timezone: UTC
  - <<: *common
    name: update
    entrypoint: mfrec.flows.update
    schedules:
      - cron: "30 * * * *"
        timezone: UTC
  - <<: *common
    name: rollback
    entrypoint: mfrec.flows.rollback
