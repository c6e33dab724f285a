# Every API replica reports the whole farm, so the rules take `max` across replicas, never `sum`.
# They expect one farm, scraped as the job `sandfarm`. Put the address of your copy of the docs before each runbook link.
groups:
  - name: sandfarm
    rules:
      - alert: SandfarmApiDown
        expr: max(up{job="sandfarm"}) == 0 or absent(up{job="sandfarm"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No API replica gives metrics. The API or Redis is down.
          runbook_url: docs/hosting/troubleshooting.md#sandfarmapidown

      - alert: SandfarmSchedulerDown
        expr: max(sandfarm_scheduler_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No scheduler is in charge, so queues and lifetimes stand still.
          runbook_url: docs/hosting/troubleshooting.md#sandfarmschedulerdown

      - alert: SandfarmSchedulerFailing
        expr: max by (duty, error) (increase(sandfarm_scheduler_failures_total[2m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The scheduler's duty {{ $labels.duty }} keeps failing with {{ $labels.error }}.
          runbook_url: docs/hosting/troubleshooting.md#sandfarmschedulerfailing

      - alert: SandfarmNoHosts
        expr: max(sandfarm_hosts{state="ready"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No host can be given work.
          runbook_url: docs/hosting/troubleshooting.md#sandfarmnohosts

      - alert: SandfarmHostSilent
        expr: max by (host) (sandfarm_host_heartbeat_age_seconds) > 20
        labels: {severity: warning}
        annotations:
          summary: Host {{ $labels.host }} sends no heartbeats.
          runbook_url: docs/hosting/troubleshooting.md#sandfarmhostsilent

      - alert: SandfarmMassSilence
        expr: max(sandfarm_mass_silence_hosts) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Half of the hosts or more are silent, and none is given up until an operator decides.
          runbook_url: docs/hosting/troubleshooting.md#sandfarmmasssilence

      - alert: SandfarmHostCordoned
        expr: max by (host) (max_over_time(sandfarm_host_cordoned[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Host {{ $labels.host }} keeps failing work that other hosts can do.
          runbook_url: docs/hosting/troubleshooting.md#sandfarmhostcordoned

      - alert: SandfarmHostLowOnDisk
        expr: max by (host) (sandfarm_host_low_disk) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Host {{ $labels.host }} gets no work because its disk is nearly full.
          runbook_url: docs/hosting/troubleshooting.md#sandfarmhostlowondisk

      - alert: SandfarmSandboxesLost
        expr: >-
          sum(max by (reason) (increase(sandfarm_sandboxes_ended_total{reason=~"host_lost|start_failed"}[10m]))) > 0
        labels: {severity: warning}
        annotations:
          summary: The farm has lost sandboxes, or failed to start them.
          runbook_url: docs/hosting/troubleshooting.md#sandfarmsandboxeslost

      - alert: SandfarmSavesStranded
        expr: >-
          sum by (host_kind) (max by (host_kind, type) (sandfarm_host_kind_saves)) > 0
          and max by (host_kind) (sandfarm_host_kind_hosts) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: No host of the kind {{ $labels.host_kind }} is left to load the memory of {{ $value }} saves.
          runbook_url: docs/hosting/troubleshooting.md#sandfarmsavesstranded

      - alert: SandfarmBuiltInOld
        expr: max(sandfarm_built_in_age_seconds) > 30 * 24 * 3600
        labels: {severity: warning}
        annotations:
          summary: The guest kernel, the tools or a built-in template has had no security updates for 30 days.
          runbook_url: docs/hosting/troubleshooting.md#sandfarmbuiltinold

      - alert: SandfarmUpdateStuck
        expr: max(sandfarm_built_in_updating + sandfarm_built_in_update_failed + sandfarm_built_in_hosts_behind) > 0
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: An update of what is built in has failed, or has not reached every host within two hours.
          runbook_url: docs/hosting/troubleshooting.md#sandfarmupdatestuck

      - alert: SandfarmQueueStuck
        expr: max(sandfarm_sandboxes{state="queued"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Sandboxes have been queueing for ten minutes.
          runbook_url: docs/hosting/troubleshooting.md#sandfarmqueuestuck

      - alert: SandfarmCreatesSlow
        expr: >-
          histogram_quantile(0.95,
          max by (le) (rate(sandfarm_operation_duration_seconds_bucket{kind="sandbox.create"}[10m]))) > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: More than one create in twenty takes over five seconds.
          runbook_url: docs/hosting/troubleshooting.md#sandfarmcreatesslow

      - alert: SandfarmApiErrors
        expr: >-
          max(rate(sandfarm_api_requests_total{code="5xx"}[5m]))
          / sum(max by (code) (rate(sandfarm_api_requests_total[5m]))) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The API fails more than one request in twenty.
          runbook_url: docs/hosting/troubleshooting.md#sandfarmapierrors

      - alert: SandfarmRedisNearlyFull
        expr: max(sandfarm_redis_memory_bytes) / max(sandfarm_redis_max_memory_bytes > 0) > 0.8
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Redis uses over 80% of its memory limit.
          runbook_url: docs/hosting/troubleshooting.md#sandfarmredisnearlyfull
