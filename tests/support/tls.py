"""A certificate for loopback, which is its own authority."""

import subprocess


def self_signed(folder):
    """Returns the paths of the certificate and its key."""
    certificate, key = str(folder / "tls.crt"), str(folder / "tls.key")
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=farm"
    options = ["-addext", "subjectAltName=IP:127.0.0.1,DNS:localhost", "-out", certificate, "-keyout", key]
    subprocess.run([*request.split(), *options], check=True, capture_output=True)
    return certificate, key
