# What each kind of host may read and do. Secrets are parameters, since user data is no place for them.

locals {
  secret_lines = regexall("(?m)^(\\w+)=(\\S+)", replace(file(var.secrets_file), "\uFEFF", ""))
  secrets      = sensitive({ for line in local.secret_lines : line[0] => line[1] })
  redis_host   = aws_elasticache_replication_group.redis.primary_endpoint_address
  redis_url    = "rediss://:${local.secrets.REDIS_PASSWORD}@${local.redis_host}:${local.redis_port}/0"

  # Each is a file in /etc/sandfarm.
  secret_files = {
    common = ["SANDFARM_REDIS_URL"]
    api    = [for name in ["SIGNING_KEY", "PUBLIC_KEY", "OPERATOR_KEY", "SECRETS_KEY", "METRICS_TOKEN"] : "SANDFARM_${name}"]
    worker = ["SANDFARM_PUBLIC_KEY", "SANDFARM_SECRETS_KEY"]
  }
  files_of = { control = ["common", "api"], worker = ["common", "worker"] }

  farm_objects = "${aws_s3_bucket.objects.arn}/farm/*"
  statements_of = {
    control = [
      {
        Action    = ["cloudwatch:PutMetricData"]
        Resource  = ["*"]
        Condition = { StringEquals = { "cloudwatch:namespace" = local.metrics_namespace } }
      },
      { Action = ["autoscaling:DescribeAutoScalingGroups"], Resource = ["*"] }, # which has no narrower resource
      {
        Action   = ["autoscaling:CompleteLifecycleAction"]
        Resource = ["arn:aws:autoscaling:${var.region}:*:autoScalingGroup:*:autoScalingGroupName/${local.worker_group}"]
      },
    ]
    worker = [{ Action = ["s3:DeleteObject"], Resource = [local.farm_objects] }]
  }
}

resource "aws_ssm_parameter" "secrets" {
  for_each = local.secret_files
  name     = "/${var.name}/${each.key}.env"
  type     = "SecureString"
  value = join("\n", [
    for name in each.value : "${name}=${merge(local.secrets, { SANDFARM_REDIS_URL = local.redis_url })[name]}"
  ])
}

resource "aws_iam_role" "host" {
  for_each    = local.roles
  name_prefix = "${var.name}-${each.key}-"
  assume_role_policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Action = "sts:AssumeRole", Principal = { Service = "ec2.amazonaws.com" } }]
  })
}

resource "aws_iam_role_policy" "host" {
  for_each = local.roles
  role     = aws_iam_role.host[each.key].id
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [
      for statement in concat(local.statements_of[each.key], [
        { Action = ["s3:GetObject", "s3:PutObject", "s3:AbortMultipartUpload"], Resource = [local.farm_objects] },
        { Action = ["s3:GetObject"], Resource = ["${aws_s3_bucket.objects.arn}/source/*"] },
        { Action = ["s3:ListBucket"], Resource = [aws_s3_bucket.objects.arn] },
        { Action = ["ssm:GetParameter"], Resource = [for file in local.files_of[each.key] : aws_ssm_parameter.secrets[file].arn] },
      ]) : merge({ Effect = "Allow" }, statement)
    ]
  })
}

resource "aws_iam_instance_profile" "host" {
  for_each    = local.roles
  name_prefix = "${var.name}-${each.key}-"
  role        = aws_iam_role.host[each.key].name
}
