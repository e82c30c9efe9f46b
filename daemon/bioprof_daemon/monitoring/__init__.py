"""How the station is doing, for Prometheus and `bioprof status`."""
