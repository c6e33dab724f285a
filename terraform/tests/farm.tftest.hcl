# The provider is mocked: its schema and its checks of values are real, and nothing reaches AWS.
mock_provider "aws" {
  mock_resource "aws_lb" {
    defaults = { arn = "arn:aws:elasticloadbalancing:eu-west-1:123456789012:loadbalancer/app/sandfarm/1" }
  }
  mock_resource "aws_lb_target_group" {
    defaults = { arn = "arn:aws:elasticloadbalancing:eu-west-1:123456789012:targetgroup/sandfarm/1" }
  }
  mock_resource "aws_iam_instance_profile" {
    defaults = { arn = "arn:aws:iam::123456789012:instance-profile/sandfarm" }
  }
  mock_resource "aws_launch_template" {
    defaults = { id = "lt-0123456789abcdef0" }
  }
  mock_resource "aws_s3_bucket" {
    defaults = { arn = "arn:aws:s3:::objects", bucket = "objects" }
  }
  mock_resource "aws_elasticache_replication_group" {
    defaults = { primary_endpoint_address = "redis.example" }
  }
}

variables {
  region          = "eu-west-1"
  zones           = ["eu-west-1a", "eu-west-1b"]
  domain          = "farm.example"
  certificate_arn = "arn:aws:acm:eu-west-1:123456789012:certificate/1"
  client_cidrs    = ["192.0.2.0/24"]
  secrets_file    = "tests/secrets.txt"
  source_archive  = "main.tf"
  image_id        = "ami-0123456789abcdef0"
}

run "a_farm" {
  assert {
    condition     = alltrue([for host in aws_launch_template.host : host.image_id == "ami-0123456789abcdef0"])
    error_message = "Every host starts from the image that was named."
  }
  assert {
    condition     = strcontains(base64decode(aws_launch_template.host["worker"].user_data), "'' > /etc/sandfarm/tune.env\ndeploy/prepare-host ")
    error_message = "A worker's host gets every setting for production."
  }
  assert {
    condition     = aws_lb_listener.https.protocol == "HTTPS" && keys(aws_vpc_security_group_ingress_rule.clients) == ["192.0.2.0/24"]
    error_message = "Only the named clients get in, over TLS."
  }
  assert {
    condition     = aws_ssm_parameter.secrets["common"].value == "SANDFARM_REDIS_URL=rediss://:madeupredispassword@redis.example:6379/0"
    error_message = "Redis is reached over TLS, with its password."
  }
  assert {
    condition     = aws_ssm_parameter.secrets["worker"].value == "SANDFARM_PUBLIC_KEY=made-up-public-key=\nSANDFARM_SECRETS_KEY=made-up-secrets-key="
    error_message = "Workers get neither the signing key nor the operator key."
  }
  assert {
    condition     = !strcontains(base64decode(aws_launch_template.host["worker"].user_data), "api.env")
    error_message = "Workers do not ask for the API's keys."
  }
  assert {
    condition     = alltrue([for host in aws_launch_template.host : !can(regex("made-?up", base64decode(host.user_data)))])
    error_message = "User data holds no secret."
  }
  assert {
    condition = alltrue([
      for statement in jsondecode(aws_iam_role_policy.host["worker"].policy).Statement :
      !contains(statement.Resource, "*") && (
        statement.Resource == ["arn:aws:s3:::objects/farm/*"] || alltrue([for action in statement.Action : can(regex(":(Get|List)", action))])
      )
    ])
    error_message = "A worker can change nothing but the farm's objects."
  }
  assert {
    condition     = strcontains(base64decode(aws_launch_template.host["worker"].user_data), "${var.firecracker.sha256}  ../firecracker.tgz\" | sha256sum --check")
    error_message = "Firecracker's archive is checked."
  }
  assert {
    condition = strcontains(
      base64decode(aws_launch_template.host["control"].user_data),
      "SANDFARM_CLOUDWATCH_NAMESPACE=${aws_autoscaling_policy.demand.target_tracking_configuration[0].customized_metric_specification[0].namespace}\n",
    )
    error_message = "The group follows the metric that the scheduler publishes."
  }
  assert {
    condition = strcontains(
      base64decode(aws_launch_template.host["control"].user_data),
      "WORKER_GROUP=${aws_autoscaling_lifecycle_hook.drain.autoscaling_group_name}\nDRAIN_HOOK=${aws_autoscaling_lifecycle_hook.drain.name}\n",
    )
    error_message = "The drainer answers the workers' hook."
  }
}

run "bad_input" {
  command = plan
  variables {
    image_id = "resolve:ssm:/aws/service/debian/release/12/latest/amd64"
    zones    = ["eu-west-1a"]
    workers  = { instance_type = "m6i.large" }
    settings = { SANDFARM_POOL_SIZE = "2\nEND" }
  }
  expect_failures = [var.zones, var.workers, var.settings, var.image_id]
}
