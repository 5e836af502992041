enlarger:
  enabled: true
  dryRun: true
  provider: cinder
  maxDiskSize: 2Ti
  secret: openstack
