# promtool test rules alerts_test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="bioprof"}', values: 1x5 0x60}
    alert_rule_test:
      - {eval_time: 5m, alertname: BioprofDown, exp_alerts: []}
      - eval_time: 1h
        alertname: BioprofDown
        exp_alerts:
          - exp_labels: {severity: critical, job: bioprof}
            exp_annotations:
              summary: "The daemon isn't answering. See `journalctl -u bioprof`."
  - interval: 1m
    input_series:
      - {series: 'bioprof_healthy', values: 1x5 0x60}
    alert_rule_test:
      - {eval_time: 5m, alertname: BioprofStalled, exp_alerts: []}
      - eval_time: 1h
        alertname: BioprofStalled
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "Analysis isn't moving. /healthz says why."
  - interval: 1m
    input_series:
      - {series: 'bioprof_source_state{source="pond",state="flat"}', values: 0x5 1x60}
      - {series: 'bioprof_source_state{source="wood",state="ok"}', values: 1x65}
    alert_rule_test:
      - {eval_time: 5m, alertname: BioprofSourceUnhealthy, exp_alerts: []}
      - eval_time: 1h
        alertname: BioprofSourceUnhealthy
        exp_alerts:
          - exp_labels: {severity: warning, source: pond, state: flat}
            exp_annotations:
              summary: "pond is flat. Run `bioprof check`."
  - interval: 1m
    input_series:
      - {series: 'bioprof_last_audio_timestamp_seconds{source="pond"}', values: -93000x65}
    alert_rule_test:
      - {eval_time: 5m, alertname: BioprofNoAudio, exp_alerts: []}
      - eval_time: 1h
        alertname: BioprofNoAudio
        exp_alerts:
          - exp_labels: {severity: warning, source: pond}
            exp_annotations:
              summary: "pond has brought no audio for over a day."
  - interval: 1m
    input_series:
      - {series: 'bioprof_dropped_audio_seconds_total{source="pond",reason="overload"}', values: 0x5 0+8x60}
    alert_rule_test:
      - {eval_time: 5m, alertname: BioprofLosingAudio, exp_alerts: []}
      - eval_time: 1h
        alertname: BioprofLosingAudio
        exp_alerts:
          - exp_labels: {severity: warning, source: pond}
            exp_annotations:
              summary: "pond is losing live audio. `bioprof check` says how many sources this machine can take."
  - interval: 1m
    input_series:
      - {series: 'bioprof_failed_files_total{source="pond",reason="nul_filled"}', values: 0x5 0+2x60}
    alert_rule_test:
      - {eval_time: 5m, alertname: BioprofFilesFailing, exp_alerts: []}
      - eval_time: 1h
        alertname: BioprofFilesFailing
        exp_alerts:
          - exp_labels: {severity: warning, source: pond}
            exp_annotations:
              summary: "Many files from pond can't be read. `bioprof status` says why."
  - interval: 1m
    input_series:
      - {series: 'bioprof_disk_free_bytes', values: 5e9x5 1e8x60}
    alert_rule_test:
      - {eval_time: 5m, alertname: BioprofDiskLow, exp_alerts: []}
      - eval_time: 1h
        alertname: BioprofDiskLow
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Under 1 GB is free for the store."
  - interval: 1m
    input_series:
      - {series: 'bioprof_output_pending_messages{output="mqtt"}', values: 0x5 1+1x60}
    alert_rule_test:
      - {eval_time: 5m, alertname: BioprofOutputBehind, exp_alerts: []}
      - eval_time: 1h
        alertname: BioprofOutputBehind
        exp_alerts:
          - exp_labels: {severity: warning, output: mqtt}
            exp_annotations:
              summary: "Messages for mqtt are waiting. Check its receiver."
  - interval: 1m
    input_series:
      - {series: 'bioprof_bundle_reloads_total{result="refused"}', values: 0x5 1x60}
    alert_rule_test:
      - {eval_time: 5m, alertname: BioprofBundleRefused, exp_alerts: []}
      - eval_time: 1h
        alertname: BioprofBundleRefused
        exp_alerts:
          - exp_labels: {severity: warning, result: refused}
            exp_annotations:
              summary: "A new bundle was refused, and the old one is still served. The log says why."
  - interval: 1m
    input_series:
      - {series: 'bioprof_drift_ratio{source="pond"}', values: 0.2x5 0.9x420}
    alert_rule_test:
      - {eval_time: 5m, alertname: BioprofModelNoLongerFits, exp_alerts: []}
      - eval_time: 7h
        alertname: BioprofModelNoLongerFits
        exp_alerts:
          - exp_labels: {severity: info, source: pond}
            exp_annotations:
              summary: "What pond hears is unlike the bundle's training clips. Review its unknown sounds, and teach it."
  - interval: 1m
    input_series:
      - {series: 'bioprof_gpu_unused{reason="uvm_not_loaded"}', values: _x6 1x60}
    alert_rule_test:
      - {eval_time: 5m, alertname: BioprofGpuUnused, exp_alerts: []}
      - eval_time: 1h
        alertname: BioprofGpuUnused
        exp_alerts:
          - exp_labels: {severity: warning, reason: uvm_not_loaded}
            exp_annotations:
              summary: "The GPU can't be used, so the CPU is. The log has the cure."
  - interval: 1m
    input_series:
      - {series: 'bioprof_alerts_total{source="pond",kind="first_record"}', values: 0x10 1x60}
    alert_rule_test:
      - {eval_time: 5m, alertname: BioprofFirstRecord, exp_alerts: []}
      - eval_time: 1h
        alertname: BioprofFirstRecord
        exp_alerts:
          - exp_labels: {severity: info, source: pond, kind: first_record}
            exp_annotations:
              summary: "pond has heard a species that is new to this station. Check it on the review page."
  - interval: 1m
    input_series:
      - {series: 'bioprof_alerts_total{source="pond",kind="new_sound"}', values: 0x10 1x60}
    alert_rule_test:
      - {eval_time: 5m, alertname: BioprofNewSound, exp_alerts: []}
      - eval_time: 1h
        alertname: BioprofNewSound
        exp_alerts:
          - exp_labels: {severity: info, source: pond, kind: new_sound}
            exp_annotations:
              summary: "pond has heard a new unknown sound. Name it on the review page."
