locals {
  worker_group = "${var.name}-workers"
  drain_hook   = "drain"

  settings = merge(
    {
      AWS_DEFAULT_REGION            = var.region
      SANDFARM_LOG_FORMAT           = "json"
      SANDFARM_OBJECT_STORE         = "s3://${aws_s3_bucket.objects.bucket}/farm"
      SANDFARM_API_LISTEN           = "0.0.0.0:${local.api_port}"
      SANDFARM_PUBLIC_URL           = "https://${var.domain}"
      SANDFARM_PORT_DOMAIN          = var.port_domain
      SANDFARM_CLOUDWATCH_NAMESPACE = local.metrics_namespace
    },
    var.settings,
  )

  role_setup = {
    control = templatefile("${path.module}/files/control.sh", {
      api_port = local.api_port
      group    = local.worker_group
      hook     = local.drain_hook
    })
    worker = templatefile("${path.module}/files/worker.sh", merge(var.firecracker, {
      gateway_port = local.gateway_port
      tune_options = var.workers.smt ? "--except smt" : ""
    }))
  }
}

resource "aws_launch_template" "host" {
  for_each               = local.roles
  name_prefix            = "${var.name}-${each.key}-"
  image_id               = var.image_id
  instance_type          = each.key == "worker" ? var.workers.instance_type : var.control.instance_type
  key_name               = var.key_name
  vpc_security_group_ids = [aws_security_group.part[each.key].id]
  user_data = base64encode(templatefile("${path.module}/files/boot.sh", {
    role       = each.key
    region     = var.region
    source     = "s3://${aws_s3_bucket.objects.bucket}/${aws_s3_object.source.key}"
    sha256     = filesha256(var.source_archive)
    parameters = join(" ", [for file in local.files_of[each.key] : aws_ssm_parameter.secrets[file].name])
    settings   = join("\n", [for name, value in local.settings : "${name}=${value}"])
    role_setup = local.role_setup[each.key]
  }))

  iam_instance_profile {
    arn = aws_iam_instance_profile.host[each.key].arn
  }
  metadata_options {
    http_tokens                 = "required"
    http_put_response_hop_limit = 1
  }
  block_device_mappings {
    device_name = "/dev/xvda"
    ebs {
      volume_type           = "gp3"
      volume_size           = 50
      encrypted             = true
      delete_on_termination = true
    }
  }
  # A worker's state folder, which files/worker.sh formats.
  dynamic "block_device_mappings" {
    for_each = each.key == "worker" ? ["/dev/xvdb"] : []
    content {
      device_name = block_device_mappings.value
      ebs {
        volume_type           = "gp3"
        volume_size           = var.workers.disk_gib
        iops                  = 16000
        throughput            = 1000
        encrypted             = true
        delete_on_termination = true
      }
    }
  }
  tag_specifications {
    resource_type = "instance"
    tags          = { Name = "${var.name}-${each.key}", Farm = var.name }
  }

  # A host needs all of these in its first minute.
  depends_on = [aws_iam_role_policy.host, aws_route_table_association.private, aws_vpc_security_group_egress_rule.hosts]
}

resource "aws_autoscaling_group" "control" {
  name                      = "${var.name}-control"
  min_size                  = var.control.count
  max_size                  = var.control.count
  vpc_zone_identifier       = [for subnet in aws_subnet.private : subnet.id]
  target_group_arns         = [aws_lb_target_group.api.arn]
  health_check_type         = "ELB"
  health_check_grace_period = 600
  launch_template {
    id      = aws_launch_template.host["control"].id
    version = aws_launch_template.host["control"].latest_version
  }
  instance_refresh {
    strategy = "Rolling"
    preferences {
      min_healthy_percentage = 100
      max_healthy_percentage = 200
    }
  }
}

# It has no instance refresh: replacing workers moves sandboxes, so the operator chooses when.
resource "aws_autoscaling_group" "workers" {
  name                      = local.worker_group
  min_size                  = var.workers.min
  max_size                  = var.workers.max
  vpc_zone_identifier       = [for subnet in aws_subnet.private : subnet.id]
  default_instance_warmup   = 1200 # Bare metal is slow to boot, and the group must not add more meanwhile.
  health_check_grace_period = 1200
  wait_for_capacity_timeout = "30m"
  suspended_processes       = ["AZRebalance"]
  launch_template {
    id      = aws_launch_template.host["worker"].id
    version = aws_launch_template.host["worker"].latest_version
  }
}

# files/drain_workers.py, on the control hosts, ends the wait once the worker is empty.
resource "aws_autoscaling_lifecycle_hook" "drain" {
  name                   = local.drain_hook
  autoscaling_group_name = aws_autoscaling_group.workers.name
  lifecycle_transition   = "autoscaling:EC2_INSTANCE_TERMINATING"
  heartbeat_timeout      = var.drain_timeout_s
  default_result         = "CONTINUE"
}

resource "aws_autoscaling_policy" "demand" {
  name                   = "demand"
  autoscaling_group_name = aws_autoscaling_group.workers.name
  policy_type            = "TargetTrackingScaling"
  target_tracking_configuration {
    target_value = var.workers.demand_percent
    customized_metric_specification {
      namespace   = local.metrics_namespace
      metric_name = "Demand"
      statistic   = "Average"
      unit        = "Percent"
    }
  }
}
