curl --fail --silent --show-error --location --retry 5 --output ../firecracker.tgz \
  https://github.com/firecracker-microvm/firecracker/releases/download/${version}/firecracker-${version}-x86_64.tgz
echo "${sha256}  ../firecracker.tgz" | sha256sum --check
tar --extract --file ../firecracker.tgz --directory ..
for program in firecracker jailer; do
  install "../release-${version}-x86_64/$program-${version}-x86_64" "/usr/local/bin/$program"
done

# The state's volume is the one without a partition table.
volume=$(lsblk --nodeps --noheadings --paths --output NAME,PTTYPE,MODEL | awk '$2 == "Amazon" && $3 == "Elastic" { print $1 }')
test -b "$volume"
printf 'TUNE_OPTIONS=%s\n' '${tune_options}' > /etc/sandfarm/tune.env
deploy/prepare-host "$volume"

# The drainer knows a host by its instance id.
cat >> /etc/sandfarm/worker.env << END
SANDFARM_HOST_ID=$(cloud-init query instance_id)
SANDFARM_GATEWAY_LISTEN=$(cloud-init query ds.meta_data.local_ipv4):${gateway_port}
SANDFARM_FIRECRACKER_DIR=/usr/local/bin
END
cp deploy/systemd/sandfarm-worker.service /etc/systemd/system
systemctl enable --now sandfarm-worker
