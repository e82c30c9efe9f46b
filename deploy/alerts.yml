groups:
  - name: bioprof
    rules:
      - alert: BioprofDown
        expr: up{job="bioprof"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The daemon isn't answering. See `journalctl -u bioprof`."
      - alert: BioprofStalled
        expr: bioprof_healthy == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Analysis isn't moving. /healthz says why."
      - alert: BioprofSourceUnhealthy
        expr: bioprof_source_state{state!="ok"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.source }} is {{ $labels.state }}. Run `bioprof check`."
      - alert: BioprofNoAudio
        expr: time() - bioprof_last_audio_timestamp_seconds > 26 * 3600
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.source }} has brought no audio for over a day."
      - alert: BioprofLosingAudio
        expr: sum without (reason) (rate(bioprof_dropped_audio_seconds_total{reason!="gone"}[10m])) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.source }} is losing live audio. `bioprof check` says how many sources this machine can take."
      - alert: BioprofFilesFailing
        expr: sum without (reason) (increase(bioprof_failed_files_total[1h])) > 10
        labels: {severity: warning}
        annotations:
          summary: "Many files from {{ $labels.source }} can't be read. `bioprof status` says why."
      - alert: BioprofDiskLow
        expr: bioprof_disk_free_bytes < 1e9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Under 1 GB is free for the store."
      - alert: BioprofOutputBehind
        expr: min_over_time(bioprof_output_pending_messages[15m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Messages for {{ $labels.output }} are waiting. Check its receiver."
      - alert: BioprofBundleRefused
        expr: increase(bioprof_bundle_reloads_total{result="refused"}[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A new bundle was refused, and the old one is still served. The log says why."
      - alert: BioprofModelNoLongerFits
        expr: bioprof_drift_ratio > 0.7
        for: 6h
        labels: {severity: info}
        annotations:
          summary: "What {{ $labels.source }} hears is unlike the bundle's training clips. Review its unknown sounds, and teach it."
      - alert: BioprofGpuUnused
        expr: bioprof_gpu_unused == 1
        labels: {severity: warning}
        annotations:
          summary: "The GPU can't be used, so the CPU is. The log has the cure."
      - alert: BioprofFirstRecord
        expr: increase(bioprof_alerts_total{kind="first_record"}[1h]) > 0
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.source }} has heard a species that is new to this station. Check it on the review page."
      - alert: BioprofNewSound
        expr: increase(bioprof_alerts_total{kind="new_sound"}[1h]) > 0
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.source }} has heard a new unknown sound. Name it on the review page."
