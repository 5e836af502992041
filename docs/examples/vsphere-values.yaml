enlarger:
  enabled: true
  dryRun: true
  provider: vsphere
  maxDiskSize: 2Ti
  secret: vsphere
  vsphere: {url: "https://vcenter.example.com", user: volgrow@vsphere.local}
