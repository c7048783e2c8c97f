tractor:
  trustedNetworks: [10.88.0.1/32] # the node, where the tests run
  config: '{"DispatchTiers": {"overnight": {"priority": 5}}}'
settings:
  failures: {sickSeconds: 15}
  elastic: {backoffSeconds: 2, slowLaunchSeconds: 10}
  kubernetes: {resyncSeconds: 10}
  pools:
    default:
      blades: {maxIdleSeconds: 2}
