# promtool test rules deploy/prometheus/alerts.test.yml
rule_files: [alerts.yml]
tests:
  - name: a sound farm with one replica down, a brief queue and no limit on Redis
    interval: 1m
    input_series:
      - {series: 'up{job="sandfarm",instance="a"}', values: 1x20}
      - {series: 'up{job="sandfarm",instance="b"}', values: 0x20}
      - {series: 'sandfarm_scheduler_up', values: 1x20}
      - {series: 'sandfarm_scheduler_failures_total{duty="drain",error="LuaError"}', values: 0x17 1x2}
      - {series: 'sandfarm_hosts{state="ready"}', values: 1x20}
      - {series: 'sandfarm_host_heartbeat_age_seconds{host="one"}', values: 1x20}
      - {series: 'sandfarm_mass_silence_hosts', values: 0x19 3}
      - {series: 'sandfarm_host_cordoned{host="one"}', values: 1x4 0x15}
      - {series: 'sandfarm_host_low_disk{host="one"}', values: 0x18 1x1}
      - {series: 'sandfarm_sandboxes_ended_total{reason="deleted"}', values: 0+100x20}
      - {series: 'sandfarm_sandboxes_ended_total{reason="host_lost"}', values: 3x20}
      - {series: 'sandfarm_sandboxes{state="queued"}', values: 0x15 9x5}
      - {series: 'sandfarm_operation_duration_seconds_bucket{kind="sandbox.create",le="5"}', values: 0+99x20}
      - {series: 'sandfarm_operation_duration_seconds_bucket{kind="sandbox.create",le="10"}', values: 0+100x20}
      - {series: 'sandfarm_operation_duration_seconds_bucket{kind="sandbox.create",le="+Inf"}', values: 0+100x20}
      - {series: 'sandfarm_api_requests_total{code="2xx"}', values: 0+100x20}
      - {series: 'sandfarm_api_requests_total{code="5xx"}', values: 0+1x20}
      - {series: 'sandfarm_redis_memory_bytes', values: 90x20}
      - {series: 'sandfarm_redis_max_memory_bytes', values: 0x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: []

  - name: a farm with every fault
    interval: 1m
    input_series:
      - {series: 'up{job="sandfarm",instance="a"}', values: 1x20}
      - {series: 'up{job="sandfarm",instance="b"}', values: 0x20}
      - {series: 'sandfarm_scheduler_up', values: 0x20}
      - {series: 'sandfarm_scheduler_failures_total{duty="drain",error="LuaError"}', values: 0+60x20}
      - {series: 'sandfarm_hosts{state="ready"}', values: 0x20}
      - {series: 'sandfarm_host_heartbeat_age_seconds{host="one"}', values: 30x20}
      - {series: 'sandfarm_mass_silence_hosts', values: 3x20}
      - {series: 'sandfarm_host_cordoned{host="one"}', values: 0x12 1x4 0x2}
      - {series: 'sandfarm_host_low_disk{host="one"}', values: 1x20}
      - {series: 'sandfarm_sandboxes_ended_total{reason="deleted"}', values: 0+100x20}
      - {series: 'sandfarm_sandboxes_ended_total{reason="host_lost"}', values: 0x15 3x5}
      - {series: 'sandfarm_sandboxes{state="queued"}', values: 9x20}
      - {series: 'sandfarm_operation_duration_seconds_bucket{kind="sandbox.create",le="5"}', values: 0+80x20}
      - {series: 'sandfarm_operation_duration_seconds_bucket{kind="sandbox.create",le="10"}', values: 0+100x20}
      - {series: 'sandfarm_operation_duration_seconds_bucket{kind="sandbox.create",le="+Inf"}', values: 0+100x20}
      - {series: 'sandfarm_api_requests_total{code="2xx"}', values: 0+100x20}
      - {series: 'sandfarm_api_requests_total{code="5xx"}', values: 0+10x20}
      - {series: 'sandfarm_redis_memory_bytes', values: 90x20}
      - {series: 'sandfarm_redis_max_memory_bytes', values: 100x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="SandfarmSchedulerDown"}', value: 1}
          - {labels: '{alertname="SandfarmSchedulerFailing"}', value: 1}
          - {labels: '{alertname="SandfarmNoHosts"}', value: 1}
          - {labels: '{alertname="SandfarmHostSilent"}', value: 1}
          - {labels: '{alertname="SandfarmMassSilence"}', value: 1}
          - {labels: '{alertname="SandfarmHostCordoned"}', value: 1}
          - {labels: '{alertname="SandfarmHostLowOnDisk"}', value: 1}
          - {labels: '{alertname="SandfarmSandboxesLost"}', value: 1}
          - {labels: '{alertname="SandfarmQueueStuck"}', value: 1}
          - {labels: '{alertname="SandfarmCreatesSlow"}', value: 1}
          - {labels: '{alertname="SandfarmApiErrors"}', value: 1}
          - {labels: '{alertname="SandfarmRedisNearlyFull"}', value: 1}

  - name: every replica is down
    interval: 1m
    input_series:
      - {series: 'up{job="sandfarm",instance="a"}', values: 0x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="SandfarmApiDown"}', value: 1}

  - name: no replica is known
    interval: 1m
    input_series:
      - {series: 'up{job="other"}', values: 1x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="SandfarmApiDown"}', value: 1}

  - name: saves lose their last host, beside a kind that is away briefly and one that nothing needs
    interval: 1m
    input_series:
      - {series: 'sandfarm_host_kind_hosts{host_kind="old",instance="a"}', values: 1x4 0x25}
      - {series: 'sandfarm_host_kind_saves{host_kind="old",type="suspended",instance="a"}', values: 2x30}
      - {series: 'sandfarm_host_kind_saves{host_kind="old",type="suspended",instance="b"}', values: 2x30}
      - {series: 'sandfarm_host_kind_saves{host_kind="old",type="snapshot",instance="a"}', values: 1x30}
      - {series: 'sandfarm_host_kind_hosts{host_kind="new",instance="a"}', values: 1x20 0x9}
      - {series: 'sandfarm_host_kind_saves{host_kind="new",type="suspended",instance="a"}', values: 9x30}
      - {series: 'sandfarm_host_kind_hosts{host_kind="spare",instance="a"}', values: 0x30}
      - {series: 'sandfarm_host_kind_saves{host_kind="spare",type="suspended",instance="a"}', values: 0x30}
    alert_rule_test:
      - alertname: SandfarmSavesStranded
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, host_kind: old}
            exp_annotations:
              summary: No host of the kind old is left to load the memory of 3 saves.
              runbook_url: docs/hosting/troubleshooting.md#sandfarmsavesstranded

  - name: the kernel grows old, an update fails, and the next takes an hour and leaves a host behind for a while
    interval: 5m
    input_series:
      - {series: 'sandfarm_built_in_age_seconds{part="kernel"}', values: 2591000+300x47 0+300x48}
      - {series: 'sandfarm_built_in_age_seconds{part="polyglot"}', values: 0+300x96}
      - {series: 'sandfarm_built_in_updating', values: 0x5 1x1 0x27 1x11 0x48}
      - {series: 'sandfarm_built_in_update_failed', values: 0x7 1x26 0x61}
      - {series: 'sandfarm_built_in_hosts_behind', values: 0x47 1x30 0x17}
    promql_expr_test:
      - expr: &firing count by (alertname) (ALERTS{alertstate="firing",alertname!="SandfarmApiDown"})
        eval_time: 10m
        exp_samples: []
      - expr: *firing
        eval_time: 165m
        exp_samples:
          - {labels: '{alertname="SandfarmBuiltInOld"}', value: 1}
          - {labels: '{alertname="SandfarmUpdateStuck"}', value: 1}
      - expr: *firing
        eval_time: 270m
        exp_samples: []
      - expr: *firing
        eval_time: 360m
        exp_samples:
          - {labels: '{alertname="SandfarmUpdateStuck"}', value: 1}
      - expr: *firing
        eval_time: 420m
        exp_samples: []
