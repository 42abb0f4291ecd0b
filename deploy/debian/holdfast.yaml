# Holdfast's settings. /usr/share/doc/holdfast/docs/settings.md has every key.
#
#   holdfast config check /etc/holdfast/holdfast.yaml --print    # what is in effect
#   systemctl reload holdfast     # certificates, passwords, ACLs and bridges
#   systemctl restart holdfast    # everything else

data_dir: /var/lib/holdfast

# Only this machine can connect. To admit others, listen on 0.0.0.0:1883, and
# name a password file below.
listeners:
  - address: 127.0.0.1:1883

# auth:
#   password_file: /etc/holdfast/passwords

# The dashboard, the HTTP API and the metrics.
admin:
  address: 127.0.0.1:18830

# What is acknowledged survives a crash or a power cut. The mode durable is faster
# on a slow disk, and a power cut then takes the last second of QoS 1 messages.
# persistence:
#   mode: durable
