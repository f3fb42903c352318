# Small, quick pressure. The pods of a guest share about 570 MiB.
systemReserved: {memory: 1400Mi}
evictionHard: {memory.available: 200Mi, nodefs.available: 10%, pid.available: "300"}
evictionPressureTransitionPeriod: 1s
volumeStatsAggPeriod: 5s
# The kubelet makes this the longest that systemd lets anything delay a shutdown.
shutdownGracePeriod: 10m
shutdownGracePeriodCriticalPods: 1m
