"""Settings for running in a cluster."""

from harrow.resources.common import Model


class KubernetesSettings(Model):
    pass
