#!/bin/bash
# A template of every host's user data.
set -euo pipefail
export AWS_DEFAULT_REGION=${region} DEBIAN_FRONTEND=noninteractive
# A host that could not be set up stops, and its group replaces it.
trap 'shutdown --poweroff +5' ERR

apt-get -qq update
apt-get -qq -o DPkg::Lock::Timeout=300 install --yes --no-install-recommends awscli curl

mkdir -p /usr/src/sandfarm
cd /usr/src/sandfarm
aws s3 cp --quiet ${source} ../sandfarm.tar.gz
echo "${sha256}  ../sandfarm.tar.gz" | sha256sum --check
tar --extract --file ../sandfarm.tar.gz
deploy/install ${role}

install --directory --mode 700 /etc/sandfarm
for name in ${parameters}; do
  aws ssm get-parameter --name "$name" --with-decryption --query Parameter.Value --output text \
    > "/etc/sandfarm/$(basename "$name")"
done
cat >> /etc/sandfarm/common.env << 'END'
${settings}
END

${role_setup}
