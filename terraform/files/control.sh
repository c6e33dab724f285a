echo "SANDFARM_API_PROCESSES=$(nproc)" >> /etc/sandfarm/api.env
cat > /etc/sandfarm/drainer.env << 'END'
SANDFARM_URL=http://127.0.0.1:${api_port}
WORKER_GROUP=${group}
DRAIN_HOOK=${hook}
END
cp deploy/systemd/sandfarm-{api,scheduler}.service terraform/files/sandfarm-drainer.service /etc/systemd/system
systemctl enable --now sandfarm-api sandfarm-scheduler sandfarm-drainer
