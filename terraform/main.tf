terraform {
  required_version = ">= 1.8"
  required_providers {
    aws = {
      source  = "registry.terraform.io/hashicorp/aws"
      version = "~> 6.0"
    }
  }
}

provider "aws" {
  region = var.region
  default_tags {
    tags = { Farm = var.name }
  }
}

locals {
  roles             = toset(["control", "worker"])
  api_port          = 8700
  gateway_port      = 8701
  redis_port        = 6379
  metrics_namespace = "Sandfarm/${var.name}"
}

output "url" {
  description = "SANDFARM_URL, once the domain points at the load balancer."
  value       = "https://${var.domain}"
}

output "load_balancer" {
  description = "The target of the DNS records for the domain and the port domain."
  value       = aws_lb.api.dns_name
}

output "bucket" {
  value = aws_s3_bucket.objects.bucket
}
